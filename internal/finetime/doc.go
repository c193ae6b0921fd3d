// Package finetime tells the time finely enough to stamp a send or an arrival.
//
// On Windows, Go's clock moves only at the timer interrupt, every 0.5 to 15.6 ms,
// and this one fills in between. Elsewhere, and inside [testing/synctest], it is
// [time.Now].
//
// Its times may be up to a tick ahead of time.Now. That is harmless in a deadline,
// but both ends of a measured interval must come from here.
package finetime
