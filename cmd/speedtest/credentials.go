package main

import (
	"errors"
	"regexp"
	"strconv"
	"strings"
)

// hideCredentials takes what may be secret out of an error that quotes some of args.
func hideCredentials(err error, args ...string) error {
	var hidden []error
	for _, part := range splitJoined(err) {
		text := part.Error()
		for _, arg := range args {
			if secret, mask := secretOf(arg); secret != "" {
				quoted := strconv.Quote(secret)
				text = strings.NewReplacer(secret, mask, quoted[1:len(quoted)-1], mask).Replace(text)
			}
		}
		hidden = append(hidden, errors.New(text))
	}
	return errors.Join(hidden...)
}

// secretTail matches a URL's query, or the command in a module's flags.
var secretTail = regexp.MustCompile(`(?s)(?::/[^?]*?(\?)|(--exec[\s=])).+`)

// secretOf returns the part of arg that may hold a URL's user, password or query, or a
// command's arguments, and what to show instead. It cannot rely on parsing arg, which may
// be the mistake.
func secretOf(arg string) (secret, mask string) {
	start, end := len(arg), len(arg)
	if at := strings.LastIndex(arg, "@"); at > 0 {
		start, end, mask = strings.Index(arg[:at], ":")+1, at+1, "***@"
	}
	if match := secretTail.FindStringSubmatchIndex(arg); match != nil {
		if lead := max(match[2], match[4]); lead < start {
			return arg[lead:], arg[lead:max(match[3], match[5])] + "***"
		}
		return arg[start:], "***"
	}
	return arg[start:end], mask
}

// checkNoCredentials refuses an address with an @ or a query, other than in their places
// in a WebSocket URL. Other errors and results would quote it.
func checkNoCredentials(address string) error {
	rest := address
	if isWeb(address) {
		_, rest, _ = strings.Cut(address, "://")
		rest = strings.TrimLeftFunc(rest, func(r rune) bool { return !strings.ContainsRune("/?#", r) })
	}
	if strings.Contains(rest, "@") && !isUnix(address) {
		return usagef("the address has a misplaced @: a proxy's URL goes after --proxy, and a password's / ? and # must be percent-encoded")
	}
	if strings.Contains(address, "?") && !isWeb(address) && !isUnix(address) {
		return usagef("only a ws:// or wss:// address can have a query")
	}
	return nil
}
