package main

import (
	"errors"
	"strconv"
	"strings"
)

// hideCredentials takes what may be a URL's user and password out of an error that
// quotes some of args. It cannot rely on parsing them, since the URL may be the mistake.
func hideCredentials(err error, args ...string) error {
	var hidden []error
	for _, part := range splitJoined(err) {
		text := part.Error()
		for _, arg := range args {
			if at := strings.LastIndex(arg, "@"); at > 0 {
				secret := arg[strings.Index(arg[:at], ":")+1 : at+1]
				quoted := strconv.Quote(secret)
				text = strings.NewReplacer(secret, "***@", quoted[1:len(quoted)-1], "***@").Replace(text)
			}
		}
		hidden = append(hidden, errors.New(text))
	}
	return errors.Join(hidden...)
}

// checkNoCredentials refuses an address with an @, other than in the place of a
// WebSocket URL's user and password. Other errors and results would quote it.
func checkNoCredentials(address string) error {
	rest := address
	if isWeb(address) {
		_, rest, _ = strings.Cut(address, "://")
		rest = strings.TrimLeftFunc(rest, func(r rune) bool { return !strings.ContainsRune("/?#", r) })
	}
	if strings.Contains(rest, "@") && !isUnix(address) {
		return usagef("the address has a misplaced @: a proxy's URL goes after --proxy, and a password's / ? and # must be percent-encoded")
	}
	return nil
}
