package wire

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestEveryFieldTypeDecodes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		table := drawTable(t, 3)
		decoded, err := DecodeTable(table.sent)
		if err != nil || !reflect.DeepEqual(decoded, table.value) {
			t.Fatalf("decoded %#v, %v; want %#v", decoded, err, table.value)
		}
		if !bytes.Equal(table.sent, table.stored) {
			t.Fatalf("validation left %q, want %q", table.sent, table.stored)
		}
		for name, want := range table.value {
			if got := Headers(table.stored).Get(name).Value(); !reflect.DeepEqual(got, want) {
				t.Fatalf("Get(%q) = %#v, want %#v", name, got, want)
			}
		}
	})
}

func TestTablesRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		table := drawTable(t, 3).value
		encoded := table.Encode()
		decoded, err := DecodeTable(encoded)
		if err != nil || !reflect.DeepEqual(decoded, table) {
			t.Fatalf("decoded %#v, %v; want %#v", decoded, err, table)
		}
		if again := decoded.Encode(); !bytes.Equal(again, encoded) {
			t.Fatalf("equal tables gave %q and %q", encoded, again)
		}
	})
}

func TestATableCutInsideAnEntryIsRefused(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		encoded := tableOf([]entry{{entryNames.Draw(t, "name"), drawField(t, 2)}}).sent
		for size := 1; size < len(encoded); size++ {
			if _, err := DecodeTable(encoded[:size]); !errors.Is(err, ErrSyntax) {
				t.Fatalf("%d of %d bytes gave %v", size, len(encoded), err)
			}
		}
	})
}

func TestUnknownFieldTypesAreRefused(t *testing.T) {
	for letter := range 256 {
		if bytes.IndexByte([]byte("tbBsuUIilLfdDSxATFV"), byte(letter)) >= 0 {
			continue
		}
		if _, err := DecodeTable([]byte{1, 'a', byte(letter)}); !errors.Is(err, ErrSyntax) {
			t.Errorf("type %q gave %v", byte(letter), err)
		}
	}
}

// nested is a table that many levels deep, itself included.
func nested(letter byte, levels int) []byte {
	field := []byte{'V'}
	for range levels - 1 {
		if letter == 'F' {
			field = slices.Concat(shortString("inner"), field)
		}
		field = typed(letter, longString(field))
	}
	return slices.Concat(shortString("outer"), field)
}

func TestNestingLimit(t *testing.T) {
	for _, letter := range []byte("FA") {
		for levels, want := range map[int]error{MaxNesting: nil, MaxNesting + 1: ErrNesting, 2000: ErrNesting} {
			table := nested(letter, levels)
			_, tableErr := DecodeTable(table)
			_, _, headerErr := ParseContentHeader(contentHeader(0, withTable(table)))
			_, methodErr := ParseMethod(slices.Concat([]byte{0, 50, 0, 10, 0, 0, 1, 'q', 0}, longString(table)))
			for place, err := range map[string]error{"table": tableErr, "content header": headerErr, "method": methodErr} {
				if !errors.Is(err, want) {
					t.Errorf("%d levels of %c in a %s gave %v, want %v", levels, letter, place, err, want)
				}
			}
		}
	}
}
