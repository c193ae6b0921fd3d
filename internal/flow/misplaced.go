package flow

import (
	"bytes"

	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/measure"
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

// FindSource returns the direction and stream whose bytes a receiver found in place of
// its own, among the first frames of each. The direction is 0 if there is none, as for
// bytes from the pool, which are no one's.
func FindSource(spec measure.Spec, payload Payload, found []byte, frames uint64) (measure.Direction, int) {
	if payload.Content != frame.Random || len(found) < minSample {
		return 0, 0
	}
	body, left, lease := make([]byte, spec.PayloadSize), searchLimit, NewLease(nil, new(Shared), 1)
	for f := new(Frame); f.Sequence < frames; f.Sequence++ {
		for spec.Stream = 0; spec.Stream < spec.Streams; spec.Stream++ {
			for _, direction := range []measure.Direction{measure.Upload, measure.Download} {
				if !spec.Carries(direction) {
					continue
				}
				if left -= max(len(body), minSearched); left < 0 {
					return 0, 0
				}
				b := newBodies(Config{Spec: &spec, Direction: direction, Payload: payload, Lease: lease})
				if b.fill(body, b.number(f), ownBytes, 0); bytes.Contains(body, found) {
					return direction, spec.Stream
				}
			}
		}
	}
	return 0, 0
}
