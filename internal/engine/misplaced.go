package engine

import (
	"bytes"

	"github.com/speedtest/speedtest/frame"
)

const (
	// damageSample is how many wrong bytes a receiver reports: enough for the type,
	// flags and stream of a header, and too many to match a payload by chance.
	damageSample = 16
	minSample    = 8
	// searchLimit bounds the payload that is searched, to a tenth of a second's work.
	// Each frame counts as minSearched at least.
	searchLimit = 256 << 20
	minSearched = 512
)

// A Source is the stream and direction that some bytes belong to.
type Source struct {
	Direction frame.Flags
	Stream    int
}

// FindSource returns whose bytes a receiver found in place of its own, among the
// first frames of each stream. It fails for bytes from the pool, which are no one's.
func FindSource(p Params, found []byte, frames uint64) (Source, bool) {
	if p.content() != frame.Random || len(found) < minSample {
		return Source{}, false
	}
	body, left, unused := make([]byte, p.PayloadSize), searchLimit, &purse{shared: new(Shared)}
	for sequence := range frames {
		for p.Stream = 0; p.Stream < p.Streams; p.Stream++ {
			for _, direction := range []frame.Flags{frame.Upload, frame.Download} {
				if !p.Has(direction) {
					continue
				}
				if left -= max(len(body), minSearched); left < 0 {
					return Source{}, false
				}
				b := newBodies(&p, frame.Random, direction, unused)
				b.fill(body, b.number(sequence, false), ownBytes, 0)
				h := p.header(frame.Data, direction)
				if bytes.Contains(body, found) || sequence == 0 && bytes.HasPrefix(found, h.Frame(nil)[:12]) {
					return Source{direction, p.Stream}, true
				}
			}
		}
	}
	return Source{}, false
}
