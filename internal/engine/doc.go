// Package engine runs one end of one line, by joining a [line.Line], its flows and a
// protocol's [control.Machine]. It does not know what any frame means.
//
// An [Endpoint] has three goroutines:
//
//   - The reader gives data to the receiver and other frames to the machine. It never
//     writes, because a line may have no buffer.
//   - The writer sends the machine's frames, and data between them.
//   - The supervisor, which is the caller's, keeps time. It neither reads nor writes,
//     so a stuck line cannot hold it.
package engine
