package report

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"iter"
	"slices"

	"github.com/speedtest/speedtest"
)

// writeResult writes res as package json would, with members in front of its own.
//
// That package holds several copies of all that it encodes. So it is given an outline,
// with only the last interval of each list, and the others go out one at a time.
func writeResult(w io.Writer, members string, res *speedtest.Result, indent string) error {
	outline, lists := outlineOf(res)
	text, err := marshal(outline, nil, indent)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(w, 64<<10)
	_, _ = out.WriteString("{" + members) // Flush returns the first error
	text = text[1:]
	for _, list := range lists {
		// Quotes within a string are escaped, so this can only be the key.
		at := bytes.Index(text, []byte(`"intervals":`))
		at += bytes.IndexByte(text[at:], '[') + 1
		_, _ = out.Write(text[:at])
		text = text[at:]
		margin := text[:bytes.IndexByte(text, '{')]
		for interval := range list {
			encoded, err := marshal(interval, bytes.TrimPrefix(margin, []byte("\n")), indent)
			if err != nil {
				return err
			}
			_, _ = out.Write(slices.Concat(margin, encoded, []byte(",")))
		}
	}
	_, _ = out.Write(text)
	_ = out.WriteByte('\n')
	return out.Flush()
}

func marshal(v any, prefix []byte, indent string) ([]byte, error) {
	if indent == "" {
		return json.Marshal(v)
	}
	return json.MarshalIndent(v, string(prefix), indent)
}

// outlineOf returns a copy of res with its long lists cut, and what was cut from each in
// the order of the JSON. A stream's flows have no intervals.
func outlineOf(res *speedtest.Result) (outline speedtest.Result, lists []iter.Seq[any]) {
	outline = *res
	for _, flow := range []**speedtest.Flow{&outline.Upload, &outline.Download} {
		if *flow != nil {
			*flow = new(**flow)
			lists = cutList(lists, &(*flow).Intervals)
		}
	}
	if res.Latency != nil {
		outline.Latency = new(*res.Latency)
		lists = cutList(lists, &outline.Latency.Intervals)
	}
	if res.Exchanges != nil {
		outline.Exchanges = new(*res.Exchanges)
		lists = cutList(lists, &outline.Exchanges.Intervals)
	}
	return outline, lists
}

// cutList leaves the last element of a list in it, and adds the others to lists.
func cutList[T any](lists []iter.Seq[any], list *[]T) []iter.Seq[any] {
	all, last := *list, len(*list)-1
	if last < 0 {
		return lists
	}
	*list = all[last:]
	return append(lists, func(yield func(any) bool) {
		for i := range last {
			if !yield(&all[i]) {
				return
			}
		}
	})
}
