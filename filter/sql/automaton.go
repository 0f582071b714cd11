package sql

import "unicode/utf8"

const wordBits = 64

// An automaton finds a long segment of a LIKE pattern in one pass over the text,
// by the shift-and method: bit i of its state says that the text read so far
// ends with the segment's first i+1 characters. A step handles 64 bits at once.
type automaton struct {
	length int
	// wildcards has a bit for each place that any character fills.
	wildcards []uint64
	// places has the bits that each character fills. It leaves out empty words,
	// so that its size follows the segment's whatever the alphabet.
	places map[rune][]maskedWord
}

type maskedWord struct {
	index int
	mask  uint64
}

func newAutomaton(characters []rune) *automaton {
	a := &automaton{
		length:    len(characters),
		wildcards: make([]uint64, (len(characters)+wordBits-1)/wordBits),
		places:    map[rune][]maskedWord{},
	}
	for place, character := range characters {
		index, bit := place/wordBits, uint64(1)<<(place%wordBits)
		switch words := a.places[character]; {
		case character == anyCharacter:
			a.wildcards[index] |= bit
		case len(words) > 0 && words[len(words)-1].index == index:
			words[len(words)-1].mask |= bit
		default:
			a.places[character] = append(words, maskedWord{index, bit})
		}
	}
	return a
}

// cutThrough returns what follows the segment's first occurrence in the text.
func (a *automaton) cutThrough(text []byte) (rest []byte, ok bool) {
	// No segment is longer than a condition, so the state fits on the stack.
	var storage [maxConditionBytes / wordBits]uint64
	state := storage[:len(a.wildcards)]
	for len(text) > 0 {
		character, size := utf8.DecodeRune(text)
		text = text[size:]
		var places []maskedWord
		if character != utf8.RuneError || size > 1 {
			places = a.places[character]
		}
		carry := uint64(1)
		for index, word := range state {
			mask := a.wildcards[index]
			if len(places) > 0 && places[0].index == index {
				mask, places = mask|places[0].mask, places[1:]
			}
			state[index], carry = (word<<1|carry)&mask, word>>(wordBits-1)
		}
		if state[len(state)-1]>>((a.length-1)%wordBits) != 0 {
			return text, true
		}
	}
	return nil, false
}
