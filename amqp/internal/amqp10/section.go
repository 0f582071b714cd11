package amqp10

import "slices"

// A message is a series of sections, each a value described by its number or its name:
//
//	+--------+----------------------+-------------+------------+------------------------+---------+--------+
//	| header | delivery annotations | annotations | properties | application properties | body... | footer |
//	+--------+----------------------+-------------+------------+------------------------+---------+--------+
//
// Each is optional. Clients write those before the body in any order.
const (
	sectionHeader = 0x70 + iota
	sectionDeliveryAnnotations
	sectionAnnotations
	sectionProperties
	sectionApplicationProperties
	sectionData
	sectionSequence
	sectionValue
	sectionFooter
)

var sectionNames = []string{
	"amqp:header:list", "amqp:delivery-annotations:map", "amqp:message-annotations:map", "amqp:properties:list",
	"amqp:application-properties:map", "amqp:data:binary", "amqp:amqp-sequence:list", "amqp:amqp-value:*", "amqp:footer:map",
}

// The places of fields in the header.
const (
	headerDurable = iota
	headerPriority
	headerTTL
)

// The places of fields in the properties.
const (
	propertyMessageID = iota
	propertyUserID
	_ // to
	propertySubject
	propertyReplyTo
	propertyCorrelationID
	propertyContentType
	propertyContentEncoding
	_ // absolute expiry time
	propertyCreationTime
	propertyGroupID
)

// cutDescriptor returns the number of the section at the front, and its value
// with all that follows. The number is 0 if no section starts there.
func cutDescriptor(data []byte) (section byte, rest []byte) {
	if len(data) < 3 || data[0] != codeDescribed {
		return 0, nil
	}
	number, rest := int64(data[2]), data[3:]
	if data[1] != codeSmallUlong {
		var descriptor value
		descriptor, rest = cutValue(data[1:])
		switch descriptor.kind {
		case kindUlong:
			number = descriptor.integer()
		case kindSymbol:
			number = sectionHeader + int64(slices.IndexFunc(sectionNames, func(name string) bool { return name == string(descriptor.data) }))
		default:
			return 0, nil
		}
	}
	if number < sectionHeader || number > sectionFooter || len(rest) == 0 {
		return 0, nil
	}
	return byte(number), rest
}

// fits reports whether the value is one that the section may have.
func fits(section byte, v value) bool {
	switch section {
	case sectionData:
		return v.kind == kindBinary
	case sectionValue:
		return v.kind != kindAbsent
	case sectionSequence:
		return v.kind == kindList
	case sectionHeader, sectionProperties:
		return v.kind == kindList && v.valid(1)
	}
	return v.kind == kindNull || v.kind == kindMap && v.valid(1)
}

// outline is where the body of a message lies.
type outline struct {
	// bodyStart is where the first section of the body, or else the footer, begins.
	bodyStart int
	// dataSections hold dataBytes between them.
	dataSections, dataBytes int
	// encoded is set if the body has a section other than data.
	encoded, hasFooter bool
}

// readOutline reports whether a message is valid. Inside a body it checks nothing, as nothing there is decoded.
func readOutline(message []byte) (o outline, ok bool) {
	hasProperties := false
	for rest := message; len(rest) > 0; {
		section, described := cutDescriptor(rest)
		var v value
		v, rest = cutValue(described)
		switch {
		case section == 0 || o.hasFooter || section == sectionProperties && hasProperties || !fits(section, v):
			return o, false
		case section == sectionData:
			o.dataSections++
			o.dataBytes += len(v.data)
		case section == sectionFooter:
			o.hasFooter = true
		case section > sectionData:
			o.encoded = true
		case o.dataSections > 0 || o.encoded:
			return o, false
		default:
			o.bodyStart = len(message) - len(rest)
			hasProperties = hasProperties || section == sectionProperties
		}
	}
	return o, true
}

// sections are those of a message that precede its body.
type sections struct {
	header, annotations, properties, application value
	// encodedBody is set if the body, as AMQP 0-9-1 gets it, is sections rather than their contents.
	encodedBody bool
}

func readSections(s *Stored) (found sections) {
	for rest := s.skeleton; len(rest) > 0; {
		section, described := cutDescriptor(rest)
		if section >= sectionData {
			return found
		}
		var v value
		v, rest = cutValue(described)
		switch section {
		case sectionHeader:
			found.header = v
		case sectionAnnotations:
			found.annotations = v
		case sectionProperties:
			found.properties = v
		case sectionApplicationProperties:
			found.application = v
		}
	}
	found.encodedBody = s.form&formMask == formPrefix
	return found
}
