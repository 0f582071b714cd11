package route

import (
	"bytes"
	"slices"
	"strings"

	"github.com/runnel/runnel/amqp/internal/wire"
)

const (
	oneWord  = "*"
	anyWords = "#"
)

// topicNode is a trie of binding keys, with a word on each edge.
type topicNode[Target any] struct {
	ending   list[Target]
	children map[string]*topicNode[Target]
	// repeats is set on a node that # leads to: it stays matched whatever follows.
	repeats bool
}

// words splits a binding key. The empty key has no words at all.
func words(key string) []string {
	if key == "" {
		return nil
	}
	return strings.Split(key, ".")
}

func (n *topicNode[Target]) Add(binding *Binding[Target]) {
	for _, word := range words(binding.Key) {
		if n.children == nil {
			n.children = map[string]*topicNode[Target]{}
		}
		if n.children[word] == nil {
			n.children[word] = &topicNode[Target]{repeats: word == anyWords}
		}
		n = n.children[word]
	}
	n.ending.Add(binding)
}

func (n *topicNode[Target]) Remove(binding *Binding[Target]) { n.remove(binding, words(binding.Key)) }

func (n *topicNode[Target]) remove(binding *Binding[Target], path []string) {
	if len(path) == 0 {
		n.ending.Remove(binding)
		return
	}
	child := n.children[path[0]]
	child.remove(binding, path[1:])
	if len(child.ending.bindings)+len(child.children) == 0 {
		delete(n.children, path[0])
	}
}

// Match follows every path at once, a word at a time, so no run of # makes it backtrack.
func (n *topicNode[Target]) Match(targets []Target, key []byte, _ wire.Headers) []Target {
	var buffers [2][16]*topicNode[Target]
	reached, next := n.enter(buffers[0][:0]), buffers[1][:0]
	for more := len(key) > 0; more && len(reached) > 0; reached, next = next, reached[:0] {
		var word []byte
		word, key, more = bytes.Cut(key, []byte{'.'})
		for _, node := range reached {
			if node.repeats {
				next = node.enter(next)
			}
			next = node.children[oneWord].enter(next)
			if string(word) != oneWord {
				next = node.children[string(word)].enter(next)
			}
		}
	}
	for _, node := range reached {
		targets = node.ending.Match(targets, nil, nil)
	}
	return targets
}

// enter adds the node, if there is one, and those that # reaches from it with no word.
func (n *topicNode[Target]) enter(reached []*topicNode[Target]) []*topicNode[Target] {
	for ; n != nil && (!n.repeats || !slices.Contains(reached, n)); n = n.children[anyWords] {
		reached = append(reached, n)
	}
	return reached
}

func (*topicNode[Target]) Keyed() bool { return true }
