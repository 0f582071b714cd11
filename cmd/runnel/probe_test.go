package main

import "testing"

func TestANodeWithNoPeersIsLiveButNotReady(t *testing.T) {
	t.Parallel()
	alone := newShell(t).with(testSecret).serve("--node", "a", "--cluster", "a=127.0.0.1:1,b=127.0.0.1:2,c=127.0.0.1:3", "--cluster-addr", "127.0.0.1:0")
	equal(t, alone.run("probe", "live"), "")
	alone.refuses("cannot serve clients", "probe", "ready")
	equal(t, newShell(t).serve().run("probe", "ready"), "")
}
