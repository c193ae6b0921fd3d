package meter

import "time"

// A ProbeReply is what a wire format knows of one reply. Only Sequence and
// Arrived are required.
type ProbeReply struct {
	Sequence uint64
	Arrived  time.Time
	// ServerReceive and ServerSend are the server's stamps. A lone one serves
	// for both one-way delays, and leaves the server's time unknown.
	ServerReceive, ServerSend ProbeStamp
	// Count is how many requests the server has answered, this one and
	// duplicates included, or 0 if it does not say.
	Count int64
	// Window has bit k set if the server has had probe Sequence − k. A request
	// that arrives out of order may clear the rest. It is 0 if there is none.
	Window uint64
	// First is the first probe of the server's session, from which Count and Window begin.
	First uint64
}

// A ProbeStamp is a reading of the server's clocks. The zero value is none.
type ProbeStamp struct {
	// Wall is the zero time if the wall clock was not read.
	Wall time.Time
	// Monotonic counts from any fixed origin, if HasMonotonic is set.
	Monotonic    time.Duration
	HasMonotonic bool
}

func (s ProbeStamp) or(other ProbeStamp) ProbeStamp {
	if s.HasMonotonic || !s.Wall.IsZero() {
		return s
	}
	return other
}

// since returns s − earlier on the steadiest clock that both have.
func (s ProbeStamp) since(earlier ProbeStamp) maybeDuration {
	if s.HasMonotonic && earlier.HasMonotonic {
		return plausible(s.Monotonic - earlier.Monotonic)
	}
	return wallBetween(earlier.Wall, s.Wall)
}

// wallBetween returns to − from on the wall clock.
func wallBetween(from, to time.Time) maybeDuration {
	if from.IsZero() || to.IsZero() {
		return maybeDuration{}
	}
	return plausible(to.Round(0).Sub(from))
}

// A maybeDuration may be unknown. Unlike a pointer, it costs no allocation.
type maybeDuration struct {
	value time.Duration
	known bool
}

// plausible treats a peer's figure of 146 years or more as unknown, so that the
// difference of two cannot overflow.
func plausible(d time.Duration) maybeDuration { return maybeDuration{d, d.Abs() < 1<<62} }

func (d maybeDuration) minus(other maybeDuration) maybeDuration {
	return maybeDuration{d.value - other.value, d.known && other.known}
}

func (d maybeDuration) pointer() *time.Duration {
	if !d.known {
		return nil
	}
	return new(d.value)
}
