package broker

import "github.com/runnel/runnel/amqp/internal/wire"

// ClusterName returns the label that an administrator has given the server, or "".
func (b *Broker) ClusterName() string {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.clusterName
}

// SetClusterName gives the server a label, or with "" takes it away.
func (b *Broker) SetClusterName(name string) error {
	if err := checkClusterName(name); err != nil {
		return err
	}
	return b.change(&b.mu, func(c *change) error {
		b.nameCluster(c, name)
		return nil
	})
}

func checkClusterName(name string) error {
	if name == "" {
		return nil
	}
	return checkName("cluster", name)
}

func (b *Broker) nameCluster(c *change, name string) {
	b.clusterName = name
	c.save(recordSetUp, wire.Table{"cluster_name": name})
}
