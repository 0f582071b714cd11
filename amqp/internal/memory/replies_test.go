package memory

import "testing"

func TestRepliesAreLimitedForEachReceiverAndForAll(t *testing.T) {
	var replies Replies
	var stalled []*ReplyShare
	for range maxAllReplyBytes / maxOwnReplyBytes {
		share := new(replies.NewShare())
		if !share.Take(maxOwnReplyBytes) || share.Take(1) {
			t.Fatal("a receiver's own limit does not hold")
		}
		stalled = append(stalled, share)
	}
	other := replies.NewShare()
	if other.Take(freeReplyBytes) || !other.Take(100) {
		t.Fatal("while others stall, a receiver must get small replies, and only those")
	}
	other.Give(100)
	for _, share := range stalled {
		share.GiveAll()
	}
	if left := replies.bytes.Load(); left != 0 {
		t.Fatalf("%d bytes are still counted", left)
	}
}
