module github.com/speedtest/speedtest/examples

go 1.26.0

require (
	github.com/hashicorp/yamux v0.1.2
	github.com/speedtest/speedtest v0.0.0
	golang.org/x/crypto v0.60.0
)

require (
	github.com/quic-go/quic-go v0.66.0 // indirect
	golang.org/x/net v0.63.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
	golang.org/x/time v0.16.0 // indirect
)

replace github.com/speedtest/speedtest => ../
