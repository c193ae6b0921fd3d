package transport

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"fmt"
	"net"
	"strings"
	"time"
)

// SelfSigned makes a server certificate with a new P-256 key. A client trusts
// it by pinning its [Fingerprint], or by taking its Leaf as a root, in which
// case it is valid for a year for the given host names and IP addresses.
// One with no hosts can only be pinned, and never expires.
func SelfSigned(hosts ...string) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("make a key: %w", err)
	}
	now := time.Now()
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "speedtest"},
		NotBefore:   now.AddDate(0, 0, -1), // for clients whose clocks are behind
		NotAfter:    now.AddDate(1, 0, 0),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if len(hosts) == 0 {
		template.NotAfter = time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC) // RFC 5280, 4.1.2.5
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("make a certificate: %w", err)
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("make a certificate: %w", err)
	}
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, nil
}

// Fingerprint returns the SHA-256 of cert's leaf in hexadecimal, or "" if cert
// is empty.
func Fingerprint(cert tls.Certificate) string {
	if len(cert.Certificate) == 0 {
		return ""
	}
	return fingerprintOf(cert.Certificate[0])
}

func fingerprintOf(der []byte) string {
	sum := sha256.Sum256(der)
	return hex.EncodeToString(sum[:])
}

// Pinned returns a client configuration that trusts only the certificate with
// the given [Fingerprint], whatever its names, dates and issuer. OpenSSL's
// form, in capitals with colons, is accepted too.
func Pinned(fingerprint string) (*tls.Config, error) {
	sum, err := hex.DecodeString(strings.ReplaceAll(fingerprint, ":", ""))
	if err != nil || len(sum) != sha256.Size {
		return nil, fmt.Errorf("fingerprint %q is not a SHA-256: want %d hexadecimal digits", fingerprint, 2*sha256.Size)
	}
	want := hex.EncodeToString(sum)
	return &tls.Config{
		InsecureSkipVerify: true, // VerifyConnection takes its place, also on resumption
		VerifyConnection: func(state tls.ConnectionState) error {
			if got := fingerprintOf(state.PeerCertificates[0].Raw); got != want {
				return &tls.CertificateVerificationError{
					UnverifiedCertificates: state.PeerCertificates,
					Err:                    fmt.Errorf("the server's fingerprint is %s, not the pinned %s", got, want),
				}
			}
			return nil
		},
	}, nil
}
