// Package waterwall runs the speed tests that a WaterWall configuration file
// describes. Such a file is a JSON list of nodes, which form chains from a client or
// a listener, through layers such as TLS, to a connector or a server.
//
// [Parse] reads a list and checks all of it without opening a socket. [List.Run]
// runs the list's clients and servers. [Types] adds your own node types.
// docs/waterwall-nodes.md describes the file and every setting.
package waterwall
