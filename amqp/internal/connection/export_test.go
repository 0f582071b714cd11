package connection

// WaitOn has the connection ask something other than its store what became of its commits.
func (c *Connection) WaitOn(other commits) { c.commits = other }
