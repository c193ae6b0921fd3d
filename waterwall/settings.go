package waterwall

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tailscale/hujson"
)

// Settings are the "settings" of one node, as its type reads them. Reading
// never fails: a bad value is noted, and [Parse] returns all that were. So is
// every key that the type did not ask for. A null is the same as no key.
type Settings struct {
	node     string
	values   map[string]hujson.ValueTrimmed
	asked    map[string]bool
	mistakes *mistakes
	// prepare, if the type sets it, is slow work that only a run needs.
	prepare func()
}

// newSettings indexes the object found under a key. It may be absent.
func newSettings(node, key string, value hujson.ValueTrimmed, m *mistakes) *Settings {
	s := &Settings{node: node, values: map[string]hujson.ValueTrimmed{}, asked: map[string]bool{}, mistakes: m}
	object, ok := value.(*hujson.Object)
	if !ok {
		if value != nil && value.Kind() != 'n' {
			s.Rejectf(key, "must be an object")
		}
		return s
	}
	for _, member := range object.Members {
		name := member.Name.Value.(hujson.Literal).String()
		if s.values[name] != nil {
			s.Rejectf(name, "is given twice")
		}
		s.values[name] = member.Value.Value
	}
	return s
}

// Get decodes a key into target, as [json.Unmarshal] does, and reports whether
// it did. If the key is absent, target keeps its value.
func (s *Settings) Get(key string, target any) bool {
	value := s.raw(key)
	if value == nil {
		return false
	}
	text := pack(value)
	if bytes.ContainsRune(text, utf8.RuneError) {
		s.Rejectf(key, "is not valid text: save the file as UTF-8")
		return false
	}
	err := json.Unmarshal(text, target)
	// The value is left out of the message, since it may be a password.
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		s.Rejectf(key, "want %s, found %.40s", describe(wrong.Type), wrong.Value)
	} else if err != nil {
		s.Rejectf(key, "%w", err)
	}
	return err == nil
}

// Int returns a whole number from low to high, or fallback if the key is absent.
func (s *Settings) Int(key string, fallback, low, high int) int {
	return int(s.int64(key, int64(fallback), int64(low), int64(high)))
}

// Require notes each of the keys that is absent.
func (s *Settings) Require(keys ...string) {
	for _, key := range keys {
		if s.raw(key) == nil {
			s.Rejectf(key, "is required")
		}
	}
}

// Rejectf notes a mistake in a key, formatted as by [fmt.Errorf].
func (s *Settings) Rejectf(key, format string, args ...any) {
	s.mistakes.addf(s.node, key, format, args...)
}

// raw returns a key's value, or nil, and marks the key as known.
func (s *Settings) raw(key string) hujson.ValueTrimmed {
	s.asked[key] = true
	if value := s.values[key]; value != nil && value.Kind() != 'n' {
		return value
	}
	return nil
}

func (s *Settings) int64(key string, fallback, low, high int64) int64 {
	var n float64 // takes 1e4 and 10000.0 too
	if !s.Get(key, &n) {
		return fallback
	}
	if n != math.Trunc(n) || n < float64(low) || n > float64(high) {
		s.Rejectf(key, "%.40s is not a whole number from %d to %d", pack(s.raw(key)), low, high)
		return fallback
	}
	return int64(n)
}

// get returns a key's value, or fallback if it is absent.
func get[T any](s *Settings, key string, fallback T) T {
	s.Get(key, &fallback)
	return fallback
}

// required returns a string that must be there, and not empty.
func (s *Settings) required(key string) string {
	s.Require(key)
	text := get(s, key, "")
	if text == "" {
		s.Rejectf(key, "must not be empty")
	}
	return text
}

// choose looks a key's value up, in any letter case, among lower-case choices.
func choose[T any](s *Settings, key, fallback string, choices map[string]T) T {
	name := get(s, key, fallback)
	choice, ok := choices[fold(name)]
	if !ok {
		s.Rejectf(key, "%.80q is not one of %s", name, keysOf(choices))
		return choices[fallback]
	}
	return choice
}

// oneOf returns the one key given among several that exclude each other, or
// else the first.
func (s *Settings) oneOf(keys ...string) string {
	given := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return s.raw(key) == nil })
	if len(given) > 1 {
		s.Rejectf(given[1], "cannot be given together with %q", given[0])
	}
	return append(given, keys[0])[0]
}

// rejectUnasked notes the keys that nothing has read. Ignoring one could drop
// an access control without a word.
func (s *Settings) rejectUnasked(owner string) {
	known := keysOf(s.asked)
	for _, key := range slices.Sorted(maps.Keys(s.values)) {
		if !s.asked[key] {
			s.Rejectf(key, "is unknown or not supported; %s takes: %s", owner, known)
		}
	}
}

// fold is the form in which names that people type are compared.
func fold(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

func keysOf[T any](m map[string]T) string {
	if len(m) == 0 {
		return "none"
	}
	return strings.Join(slices.Sorted(maps.Keys(m)), ", ")
}

// describe names a Go type in JSON's terms.
func describe(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Bool:
		return "true or false"
	case reflect.String:
		return "a string"
	case reflect.Slice, reflect.Array:
		return "an array"
	case reflect.Map, reflect.Struct:
		return "an object"
	case reflect.Float32, reflect.Float64:
		return "a number"
	}
	return t.String()
}
