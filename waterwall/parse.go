package waterwall

import (
	"cmp"
	"errors"
	"io"
	"maps"

	"github.com/tailscale/hujson"
)

// maxNodes bounds the work of checking chains, which may share their tails.
const maxNodes = 1024

// A List is a node list that has been checked. It can be run more than once.
type List struct{ chains []chain }

// An entry is one node of a list.
type entry struct {
	name, typeName, nextName string
	node                     Node
	prepare                  func() // or nil
	next                     *entry
}

// Parse reads a node list of up to 1 MiB, and checks its settings and its
// chains. It opens no socket. Each mistake in a node is an [*Error]. Custom
// may be nil.
func Parse(r io.Reader, custom Types) (*List, error) {
	document, err := readDocument(r)
	if err != nil {
		return nil, err
	}
	var m mistakes
	entries := readEntries(nodeArray(document.Value, &m), custom, &m)
	if err := m.err(); err != nil {
		return nil, err
	}
	if len(entries) == 0 {
		return nil, errors.New("the list has no nodes")
	}
	chains, err := findChains(entries)
	if err != nil {
		return nil, err
	}
	return &List{chains}, nil
}

// nodeArray returns the nodes of either form of file.
func nodeArray(document hujson.ValueTrimmed, m *mistakes) []hujson.Value {
	key := ""
	if document.Kind() == '{' {
		key = "nodes"
		top := newSettings("", "", document, m)
		for _, label := range []string{"name", "author", "config-version", "core-minimum-version", "variables"} {
			top.raw(label)
		}
		if get(top, "encrypted", false) {
			top.Rejectf("encrypted", "encrypted files are not supported")
		}
		document = top.raw(key)
		top.rejectUnasked("a file")
	}
	array, ok := document.(*hujson.Array)
	switch {
	case !ok:
		m.addf("", key, `want an array of nodes, alone or under the key "nodes"`)
	case len(array.Elements) > maxNodes:
		m.addf("", key, "%d nodes are over the limit of %d", len(array.Elements), maxNodes)
	default:
		return array.Elements
	}
	return nil
}

func readEntries(values []hujson.Value, custom Types, m *mistakes) []*entry {
	types, byFolded := builtinTypes(), Types{}
	for _, set := range []Types{types, custom} {
		for name, build := range set {
			byFolded[fold(name)] = build
		}
	}
	maps.Copy(types, custom)

	var entries []*entry
	for i, value := range values {
		if value.Value.Kind() != '{' {
			m.addf(position(i), "", "must be an object")
			continue
		}
		label := cmp.Or(get(newSettings("", "", value.Value, new(mistakes)), "name", ""), position(i))
		keys := newSettings(label, "", value.Value, m)
		e := &entry{name: keys.required("name"), typeName: keys.required("type"), nextName: get(keys, "next", "")}
		keys.raw("version") // of the node's implementation in WaterWall
		settings := newSettings(label, "settings", keys.raw("settings"), m)
		keys.rejectUnasked("a node")

		build := byFolded[fold(e.typeName)]
		if build == nil {
			keys.Rejectf("type", "%.80q is not one of %s", e.typeName, keysOf(types))
			continue
		}
		e.node = build(settings)
		e.prepare = settings.prepare
		settings.rejectUnasked(e.typeName)
		if e.node == nil && m.err() == nil {
			keys.Rejectf("type", "%s made no node", e.typeName)
		}
		entries = append(entries, e)
	}
	return entries
}
