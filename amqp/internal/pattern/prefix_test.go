package pattern

import (
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
)

func TestPrefix(t *testing.T) {
	for source, want := range map[string]start{
		`^room\.`: {text: "room."}, `^room\.7$`: {text: "room.7", whole: true}, `^(room)\.(7)$`: {text: "room.7", whole: true},
		`^room.7$`: {text: "room"}, `^rooms?`: {text: "room"}, `^room\.(1|22)$`: {text: "room."}, `^$`: {whole: true},
		`room`: {}, `^a|b`: {}, `(?i)^room`: {}, `(?m)^room`: {}, `^(?!amq\.)`: {}, `.*`: {}, ``: {},
	} {
		p, err := Compile(source)
		if err != nil {
			t.Fatal(err)
		}
		if text, whole := p.Prefix(); text != want.text || whole != want.whole {
			t.Errorf("%s: got %q and %v, want %+v", source, text, whole, want)
		}
	}
}

func TestShortcutsAgreeWithTheEngine(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	join := func(most int, parts ...string) (joined string) {
		for range random.IntN(most + 1) {
			joined += parts[random.IntN(len(parts))]
		}
		return joined
	}
	for range 3000 {
		source := join(1, "^", "^", "(?m)^") + join(4, "a", "b", "ab", "(a)", "?", "*", ".", "|", "$", "(?i)", `\x{FFFD}`, `\n`) + join(1, "$")
		engine, err := regexp.Compile(source)
		if err != nil {
			continue
		}
		p, _ := Compile(source)
		text, whole := p.Prefix()
		for range 20 {
			name := join(3, "a", "a", "b", "A", "\n", "\xff")
			matches := engine.MatchString(name)
			if p.Matches(name) != matches || matches && (!strings.HasPrefix(name, text) || whole && name != text) {
				t.Fatalf("%q on %q: the engine says %v, and the prefix is %q", source, name, matches, text)
			}
		}
	}
}
