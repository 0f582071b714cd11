package auth

import (
	"strings"
	"testing"

	"github.com/dlclark/regexp2"
)

func TestPermissionPatterns(t *testing.T) {
	t.Cleanup(regexp2.StopTimeoutClock)
	for _, c := range []struct {
		pattern, name string
		allowed       bool
	}{
		{"", "orders", false},
		{"^$", "orders", false},
		{".*", "orders", true},
		{"der", "orders", true},
		{`^(amq\.gen.*|amq\.default)$`, "amq.default", true},
		{`^(?!amq\.).*`, "orders", true},
		{`^(?!amq\.).*`, "amq.topic", false},
		{`^[[:alpha:].]+(?<!\.dead)$`, "orders.live", true},
		{`^[[:alpha:].]+(?<!\.dead)$`, "orders.dead", false},
		{`^(?=a)(a+)+$`, strings.Repeat("a", 200) + "!", false}, // it would take for ever
	} {
		permission, err := NewPermission("", "", c.pattern)
		if err != nil || permission.Allows(Read, c.name) != c.allowed {
			t.Errorf("%+v: got the opposite, or %v", c, err)
		}
	}
}
