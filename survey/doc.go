// Package survey answers questions about a path that take several tests.
//
// [Run] says what a path can do and what is wrong with it. [Capacity] and
// [LargestDatagram] are two of its steps, and [Compare] says how two paths differ.
//
// All of them are made of ordinary tests, so they need only a speedtest server, and
// they work on any dialer.
package survey
