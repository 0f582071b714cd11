package broker

// StreamInfo describes a connection of the stream protocol at one moment. Each list is in the order of its IDs.
type StreamInfo struct {
	Publishers    []PublisherInfo
	Subscriptions []SubscriptionInfo
}

// PublisherInfo describes a publisher. It counts a sub-entry as one.
type PublisherInfo struct {
	ID                            int
	Stream, Reference             string
	Published, Confirmed, Errored int64
}

// SubscriptionInfo describes a subscription.
type SubscriptionInfo struct {
	ID         int
	Stream     string
	Properties map[string]string
	// SingleActive is set for a single active consumer, and Active for any that may read now.
	SingleActive, Active bool
	// Offset is the last that was sent, and Lag how far the newest is beyond it.
	Credit, Consumed, Offset, Lag int64
}
