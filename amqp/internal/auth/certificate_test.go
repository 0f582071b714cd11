package auth

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"log/slog"
	"testing"
	"testing/synctest"
)

func TestCertificatesNameStoredUsers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _ := withUsers(t, slog.DiscardHandler, "ada", "O=Acme,CN=ada", Guest)
		login := func(commonName, organization string, verified bool) string {
			certificate := &x509.Certificate{Subject: pkix.Name{CommonName: commonName}, RawSubject: must(asn1.Marshal(pkix.RDNSequence{
				{{Type: asn1.ObjectIdentifier{2, 5, 4, 3}, Value: commonName}},
				{{Type: asn1.ObjectIdentifier{2, 5, 4, 10}, Value: organization}},
			}))}
			state := &tls.ConnectionState{PeerCertificates: []*x509.Certificate{certificate}}
			if verified {
				state.VerifiedChains = [][]*x509.Certificate{{certificate}}
			}
			user, err := a.Login(t.Context(), Credentials{ByCertificate: true, TLS: state})
			if err != nil {
				return ""
			}
			return user.Name
		}
		if got := login("ada", "Acme", true); got != "" {
			t.Errorf("logged in as %s with certificates off", got)
		}
		a.options.Certificates = true
		for _, c := range []struct {
			commonName, organization string
			verified                 bool
			want                     string
		}{
			{"ada", "Acme", true, "O=Acme,CN=ada"},
			{"ada", "Other", true, "ada"},
			{"ada", "Acme", false, ""},
			{"bob", "Acme", true, ""},
			{Guest, "Acme", true, ""},
		} {
			if got := login(c.commonName, c.organization, c.verified); got != c.want {
				t.Errorf("%+v: got %q", c, got)
			}
		}
	})
}

func TestSubjectsAreWrittenAsRabbitMQWritesThem(t *testing.T) {
	domain := asn1.ObjectIdentifier{0, 9, 2342, 19200300, 100, 1, 25}
	certificate := &x509.Certificate{RawSubject: must(asn1.Marshal(pkix.RDNSequence{
		{{Type: domain, Value: "example"}},
		{{Type: domain, Value: "corp"}},
		{{Type: asn1.ObjectIdentifier{0, 9, 2342, 19200300, 100, 1, 1}, Value: "a,CN=b"}},
		{{Type: asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 1}, Value: "svc@example.com"}},
		{{Type: commonNameType, Value: "svc"}},
	}))}
	const want = `CN=svc,EMAILADDRESS=svc@example.com,UID=a\,CN=b,DC=corp,DC=example`
	if got := distinguishedName(certificate); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
