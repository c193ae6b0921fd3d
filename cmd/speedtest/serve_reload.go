package main

import (
	"bytes"
	"log/slog"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/irtt"
	"github.com/speedtest/speedtest/transport"
)

// A reloader rereads a server's key and certificate, for the lines that open from
// then on. Either stays as it is if its file is bad.
type reloader struct {
	flags  *serveCmd
	log    *slog.Logger
	server *speedtest.Server
	irtt   *irtt.Server // may be nil
	end    *endpoint
	key    []byte // the one in use
}

func (r *reloader) reload() {
	hasCertificateFile := r.end.certificate.Load() != nil && (r.flags.Cert != "" || r.flags.StateDir != "")
	if hasCertificateFile {
		if err := r.reloadCertificate(); err != nil {
			r.log.Error("keeping the old certificate", "error", err)
		}
	}
	if r.flags.KeyFile != "" {
		if err := r.reloadKey(); err != nil {
			r.log.Error("keeping the old key", "error", err)
		}
	} else if !hasCertificateFile {
		r.log.Info("nothing to reload: there is no key file or certificate file")
	}
}

func (r *reloader) reloadCertificate() error {
	cert, err := r.flags.readCertificate()
	if err != nil {
		return err
	}
	r.end.certificate.Store(&cert)
	r.log.Info("certificate reloaded", "fingerprint", transport.Fingerprint(cert))
	return nil
}

// reloadKey changes the key of both servers or of neither.
func (r *reloader) reloadKey() error {
	key, err := r.flags.key()
	if err != nil {
		return err
	}
	if r.irtt != nil {
		decoded, err := irttKey(key)
		if err != nil {
			return err
		}
		r.irtt.SetKey(decoded)
	}
	r.server.SetKey(key)
	r.log.Info("key reloaded", "changed", !bytes.Equal(key, r.key))
	r.key = key
	return nil
}
