package wire

import (
	"flag"
	"log"
	"math"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// TestMain fixes the seed, so that a failure repeats. -rapid.seed overrides it.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			log.Fatal(err)
		}
	}
	m.Run()
}

// A sample is a field or a table in three forms, all built without the codec.
type sample[Value any] struct {
	sent   []byte // as a client writes it
	stored []byte // with L and U rewritten
	value  Value
}

// numberBytes is the low bytes of a number, most significant first.
func numberBytes(number uint64, size int) []byte {
	return bigEndian.AppendUint64(nil, number)[8-size:]
}

func shortString(text string) []byte { return append([]byte{byte(len(text))}, text...) }

func longString(data []byte) []byte { return append(numberBytes(uint64(len(data)), 4), data...) }

func typed(letter byte, data []byte) []byte { return append([]byte{letter}, data...) }

var (
	shortTexts = rapid.OneOf(rapid.StringN(0, 12, MaxShort), rapid.StringN(MaxShort/2, -1, MaxShort))
	// entryNames are often equal, and often ones that the codec looks for.
	entryNames = rapid.OneOf(rapid.SampledFrom([]string{"", "a", "b", BlindCopyHeader, FilterValueHeader, KeysHeader}), shortTexts)
	someBytes  = rapid.SliceOfN(rapid.Byte(), 0, 300)
)

func drawField(t *rapid.T, depth int) sample[any] {
	letters := "VtbBsuUIilLfdDTSx"
	if depth > 0 {
		letters += "AAFF"
	}
	letter := rapid.SampledFrom([]byte(letters)).Draw(t, "type")
	switch letter {
	case 'F':
		table := drawTable(t, depth-1)
		return sample[any]{typed('F', longString(table.sent)), typed('F', longString(table.stored)), table.value}
	case 'A':
		var sent, stored []byte
		values := []any{}
		for range rapid.IntRange(0, 3).Draw(t, "elements") {
			element := drawField(t, depth-1)
			sent, stored, values = append(sent, element.sent...), append(stored, element.stored...), append(values, element.value)
		}
		return sample[any]{typed('A', longString(sent)), typed('A', longString(stored)), values}
	}
	data, value := drawScalar(t, letter)
	storedLetter, rewritten := map[byte]byte{'L': 'l', 'U': 's'}[letter]
	if !rewritten {
		storedLetter = letter
	}
	return sample[any]{typed(letter, data), typed(storedLetter, data), value}
}

func drawScalar(t *rapid.T, letter byte) (data []byte, value any) {
	bits := uint64(rapid.Int64().Draw(t, "bits"))
	switch letter {
	case 't':
		return numberBytes(bits, 1), uint8(bits) != 0
	case 'b':
		return numberBytes(bits, 1), int64(int8(bits))
	case 'B':
		return numberBytes(bits, 1), int64(uint8(bits))
	case 's', 'U':
		return numberBytes(bits, 2), int64(int16(bits))
	case 'u':
		return numberBytes(bits, 2), int64(uint16(bits))
	case 'I':
		return numberBytes(bits, 4), int64(int32(bits))
	case 'i':
		return numberBytes(bits, 4), int64(uint32(bits))
	case 'l', 'L':
		return numberBytes(bits, 8), int64(bits)
	case 'T':
		return numberBytes(bits, 8), time.Unix(int64(bits), 0).UTC()
	case 'D':
		return numberBytes(bits, 5), Decimal{Scale: uint8(bits >> 32), Value: int32(bits)}
	case 'f':
		float := rapid.Float32().Draw(t, "float")
		return numberBytes(uint64(math.Float32bits(float)), 4), float64(float)
	case 'd':
		float := rapid.Float64().Draw(t, "double")
		return numberBytes(math.Float64bits(float), 8), float
	case 'S':
		text := someBytes.Draw(t, "text")
		return longString(text), string(text)
	case 'x':
		text := someBytes.Draw(t, "bytes")
		return longString(text), append([]byte{}, text...)
	}
	return nil, nil
}

type entry struct {
	name  string
	field sample[any]
}

func drawEntries(t *rapid.T, depth int) []entry {
	entries := make([]entry, rapid.IntRange(0, 5).Draw(t, "entries"))
	for index := range entries {
		entries[index] = entry{entryNames.Draw(t, "name"), drawField(t, depth)}
	}
	return entries
}

func tableOf(entries []entry) sample[Table] {
	table := sample[Table]{sent: []byte{}, stored: []byte{}, value: Table{}}
	for _, each := range entries {
		table.sent = slices.Concat(table.sent, shortString(each.name), each.field.sent)
		table.stored = slices.Concat(table.stored, shortString(each.name), each.field.stored)
		if _, seen := table.value[each.name]; !seen {
			table.value[each.name] = each.field.value
		}
	}
	return table
}

func drawTable(t *rapid.T, depth int) sample[Table] { return tableOf(drawEntries(t, depth)) }

// propertyValues holds each property without its length. An absent one is nil.
type propertyValues [ClusterID + 1][]byte

func drawPropertyValue(t *rapid.T, property Property) []byte {
	if !rapid.Bool().Draw(t, "present") {
		return nil
	}
	switch property {
	case HeadersTable:
		return drawTable(t, 2).stored
	case DeliveryMode, Priority:
		return []byte{rapid.Byte().Draw(t, "octet")}
	case Timestamp:
		return numberBytes(rapid.Uint64().Draw(t, "seconds"), 8)
	}
	return append([]byte{}, shortTexts.Draw(t, "text")...)
}

func drawProperties(t *rapid.T) (values propertyValues) {
	for property := range values {
		values[property] = drawPropertyValue(t, Property(property))
	}
	return values
}

func (v propertyValues) encode() Properties {
	var flags uint64
	var list []byte
	for property, value := range v {
		if value == nil {
			continue
		}
		flags |= 1 << (15 - property)
		switch Property(property) {
		case HeadersTable:
			value = longString(value)
		case DeliveryMode, Priority, Timestamp:
		default:
			value = shortString(string(value))
		}
		list = append(list, value...)
	}
	return append(numberBytes(flags, 2), list...)
}

func contentHeader(bodySize uint64, properties Properties) []byte {
	return slices.Concat([]byte{0, 60, 0, 0}, numberBytes(bodySize, 8), properties)
}

// withTable is the properties of a message that has only those headers.
func withTable(table []byte) Properties {
	return propertyValues{HeadersTable: append([]byte{}, table...)}.encode()
}

// payloadOf strips a single frame of its head and end.
func payloadOf(frame []byte) []byte { return frame[7 : len(frame)-1] }
