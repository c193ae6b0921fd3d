// Package report presents the results of speed tests and surveys: as text for people, as
// JSON lines and CSV for programs, and as a self-contained web page. It also
// reads saved results back, compares them, and follows many over time as a [Trend].
//
// Text that came from a peer or a file stays text in every format, and a figure
// that was not measured is never shown as zero.
package report
