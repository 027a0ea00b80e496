package transfer

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
)

// Fingerprint names a Key, and is no secret.
type Fingerprint string

// Key is one agent's key for one copy. It has no form in which it could be stored or printed.
type Key struct {
	fingerprint Fingerprint
	certificate func() tls.Certificate
}

// NewKey makes a key that no copy has had.
func NewKey() (Key, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return Key{}, fmt.Errorf("cannot make a key: %w", err)
	}
	// Only the fingerprint is checked, so the certificate needs no name and no dates.
	blank := &x509.Certificate{}
	der, err := x509.CreateCertificate(rand.Reader, blank, blank, public, private)
	if err != nil {
		return Key{}, fmt.Errorf("cannot make a certificate: %w", err)
	}
	return Key{fingerprintOf(der), func() tls.Certificate {
		return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
	}}, nil
}

// Fingerprint is what the peer must be told.
func (k Key) Fingerprint() Fingerprint { return k.fingerprint }

func fingerprintOf(certificate []byte) Fingerprint {
	return Fingerprint(fmt.Sprintf("sha256:%x", sha256.Sum256(certificate)))
}

// config serves both ends, and accepts peer alone.
func (k Key) config(peer Fingerprint) (*tls.Config, error) {
	if k.certificate == nil || peer == "" {
		return nil, errors.New("a copy between nodes needs a key and the peer's fingerprint")
	}
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{k.certificate()},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		InsecureSkipVerify:     true, // there is no authority: VerifyConnection decides
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 || fingerprintOf(state.PeerCertificates[0].Raw) != peer {
				return ErrWrongKey
			}
			return nil
		},
	}, nil
}

// refusedKey reports whether either end has turned the other's key down. In
// TLS 1.3 a client hears of that only with its first read.
func refusedKey(err error) bool {
	const badCertificate = tls.AlertError(42) // RFC 8446, section 6
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" {
		return alert.Err.Error() == badCertificate.Error()
	}
	return errors.Is(err, ErrWrongKey)
}
