package refusal

import (
	"errors"
	"fmt"
	"io"
	"testing"
)

func TestKindSurvivesWrappingAndOtherErrorsHaveNone(t *testing.T) {
	refused := NotFound.Errorf("no queue '%s'", "q")
	if refused.Error() != "no queue 'q'" {
		t.Errorf("the text is %q", refused)
	}
	for err, want := range map[error]Kind{
		refused: NotFound, fmt.Errorf("binding: %w", refused): NotFound, errors.Join(io.EOF, refused): NotFound, io.EOF: 0, nil: 0,
	} {
		if got := KindOf(err); got != want {
			t.Errorf("the kind of %v is %d, want %d", err, got, want)
		}
	}
}
