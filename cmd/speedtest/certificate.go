package main

import (
	"crypto/tls"
	"os"
	"path/filepath"

	"github.com/speedtest/speedtest/transport"
)

// certificateFlags say where a server's certificate comes from.
type certificateFlags struct {
	Cert     string `and:"cert" placeholder:"FILE" help:"PEM certificate chain. Without one, a certificate is made and its fingerprint printed."`
	CertKey  string `and:"cert" placeholder:"FILE" help:"PEM private key of --cert."`
	StateDir string `placeholder:"DIR" help:"Keep the certificate that is made here, so that pins survive a restart (default $$STATE_DIRECTORY)."`
}

// stateDirectory is the first of the directories that systemd has made for the service.
func stateDirectory() string {
	if dirs := filepath.SplitList(os.Getenv("STATE_DIRECTORY")); len(dirs) > 0 {
		return dirs[0]
	}
	return ""
}

func (f certificateFlags) stateFile() string { return filepath.Join(f.StateDir, "certificate.pem") }

// certificate returns the one to start with.
func (f certificateFlags) certificate() (tls.Certificate, error) {
	switch {
	case f.Cert != "":
		return f.readCertificate()
	case f.StateDir == "":
		return transport.SelfSigned()
	}
	cert, err := transport.SelfSignedFile(f.stateFile())
	if err != nil {
		return cert, usagef("--state-dir: %w", err)
	}
	return cert, nil
}

// readCertificate reads the one that is named or kept, and never makes one.
func (f certificateFlags) readCertificate() (cert tls.Certificate, err error) {
	if f.Cert == "" {
		if cert, err = tls.LoadX509KeyPair(f.stateFile(), f.stateFile()); err != nil {
			return cert, usagef("--state-dir: %w", err)
		}
		return cert, nil
	}
	chain, err := readSmallFile("--cert", f.Cert)
	if err != nil {
		return cert, err
	}
	key, err := readSmallFile("--cert-key", f.CertKey)
	if err != nil {
		return cert, err
	}
	if cert, err = tls.X509KeyPair(chain, key); err != nil {
		return cert, usagef("--cert and --cert-key: %w", err)
	}
	return cert, nil
}
