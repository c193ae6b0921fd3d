package main

import (
	"fmt"
	"slices"
	"strings"
)

// An option is a flag as GNU's getopt_long reads it. Scripts shorten long names, which
// neither kong nor pflag allows.
type option struct {
	letter byte // 0 if it has none
	// names are the long ones, with spaces between them.
	names string
	// value stands for the value in the help. It is empty if there is none, and begins
	// with "[" if that is optional, and so must follow an equals sign.
	value string
	help  string
	set   func(value string) error
}

func (o *option) needsValue() bool { return o.value != "" && o.value[0] != '[' }

func (o *option) String() string {
	name, _, _ := strings.Cut(o.names, " ")
	if o.letter != 0 {
		return fmt.Sprintf("-%c (--%s)", o.letter, name)
	}
	return "--" + name
}

// A syntaxError is one that getopt_long would print, in its words.
type syntaxError struct{ error }

func syntaxf(format string, args ...any) error { return syntaxError{fmt.Errorf(format, args...)} }

// getopt calls found for each option in turn, and returns the arguments that are not options.
func getopt(options []*option, args []string, found func(o *option, value string) error) (rest []string, err error) {
	// take finds o with the next argument for its value.
	take := func(o *option, missing error) error {
		if len(args) == 0 {
			return missing
		}
		value := args[0]
		args = args[1:]
		return found(o, value)
	}
	long := func(arg string) error {
		name, value, hasValue := strings.Cut(arg, "=")
		o, name, err := findLong(options, name)
		switch {
		case err != nil:
			return err
		case hasValue && o.value == "":
			return syntaxf("option '--%s' doesn't allow an argument", name)
		case !hasValue && o.needsValue():
			return take(o, syntaxf("option '--%s' requires an argument", name))
		}
		return found(o, value)
	}
	letters := func(arg string) error {
		for i, letter := range []byte(arg) {
			at := slices.IndexFunc(options, func(o *option) bool { return o.letter == letter && letter != 0 })
			switch {
			case at < 0:
				return syntaxf("invalid option -- '%c'", letter)
			case options[at].needsValue() && i+1 < len(arg):
				return found(options[at], arg[i+1:])
			case options[at].needsValue():
				return take(options[at], syntaxf("option requires an argument -- '%c'", letter))
			}
			if err := found(options[at], ""); err != nil {
				return err
			}
		}
		return nil
	}
	for len(args) > 0 && err == nil {
		arg := args[0]
		switch args = args[1:]; {
		case arg == "--":
			return append(rest, args...), nil
		case strings.HasPrefix(arg, "--"):
			err = long(arg[2:])
		case len(arg) > 1 && arg[0] == '-':
			err = letters(arg[1:])
		default:
			rest = append(rest, arg)
		}
	}
	return rest, err
}

// findLong returns the option that has this name, or else the only one whose name begins so.
func findLong(options []*option, typed string) (found *option, fullName string, err error) {
	var candidates []string
	ambiguous := false
	for _, o := range options {
		for name := range strings.FieldsSeq(o.names) {
			if name == typed {
				return o, name, nil
			}
			if strings.HasPrefix(name, typed) {
				ambiguous = ambiguous || found != nil && found != o
				found, fullName, candidates = o, name, append(candidates, name)
			}
		}
	}
	switch {
	case found == nil:
		return nil, "", syntaxf("unrecognized option '--%s'", typed)
	case ambiguous:
		return nil, "", syntaxf("option '--%s' is ambiguous; possibilities: '--%s'", typed, strings.Join(candidates, "' '--"))
	}
	return found, fullName, nil
}
