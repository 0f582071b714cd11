package auth

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"slices"
	"strings"
)

// attributeNames are RabbitMQ's names for the attributes that Go would write in hexadecimal.
var attributeNames = map[string]string{
	"0.9.2342.19200300.100.1.25": "DC",
	"0.9.2342.19200300.100.1.1":  "UID",
	"1.2.840.113549.1.9.1":       "EMAILADDRESS",
	"2.5.4.4":                    "SN",
	"2.5.4.12":                   "TITLE",
	"2.5.4.42":                   "GIVENNAME",
}

var commonNameType = asn1.ObjectIdentifier{2, 5, 4, 3}

// distinguishedName writes a subject as RFC 4514 does, in the certificate's own order, which Subject.String does not keep.
func distinguishedName(certificate *x509.Certificate) string {
	var sequence pkix.RDNSequence
	if _, err := asn1.Unmarshal(certificate.RawSubject, &sequence); err != nil {
		return certificate.Subject.String()
	}
	var parts []string
	for _, set := range slices.Backward(sequence) {
		var attributes []string
		for _, attribute := range set {
			attributes = append(attributes, formatAttribute(attribute))
		}
		parts = append(parts, strings.Join(attributes, "+"))
	}
	return strings.Join(parts, ",")
}

func formatAttribute(attribute pkix.AttributeTypeAndValue) string {
	name, known := attributeNames[attribute.Type.String()]
	if !known {
		return pkix.RDNSequence{{attribute}}.String()
	}
	// Go escapes the value as it would a common name's.
	attribute.Type = commonNameType
	return name + strings.TrimPrefix(pkix.RDNSequence{{attribute}}.String(), "CN")
}
