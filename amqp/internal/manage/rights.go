package manage

import (
	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/refusal"
)

// maxRightsNames bounds the names that one request matches against patterns, which may be slow.
const maxRightsNames = 100

// rightsView lets the page offer only what the user may do. The patterns
// themselves would not serve, as a browser reads them differently.
type rightsView struct {
	VHost     string `json:"vhost,omitempty"`
	Configure bool   `json:"configure"`
	Write     bool   `json:"write"`
	Read      bool   `json:"read"`
}

func describeRights(holds func(auth.Right) bool) rightsView {
	return rightsView{Configure: holds(auth.Configure), Write: holds(auth.Write), Read: holds(auth.Read)}
}

// mayHold reports false if the right plainly covers no name in the vhost.
func mayHold(user *auth.User, vhost string, right auth.Right) bool {
	permission := user.Permissions[vhost]
	if permission == nil {
		return user.MayOpen(vhost) // a token has scopes instead
	}
	source := permission.Pattern(right)
	return source != "" && source != "^$"
}

// listRights says, for each vhost that the user sees, which rights they may hold to some name.
func (r *request) listRights() error {
	vhosts, err := r.vhosts()
	if err != nil {
		return err
	}
	views := make([]rightsView, len(vhosts))
	for index, v := range vhosts {
		views[index] = describeRights(func(right auth.Right) bool { return mayHold(r.user, v.Name(), right) })
		views[index].VHost = v.Name()
	}
	return list(r, views, func(view rightsView) string { return view.VHost })
}

// getRights gives the user's rights to each of the names in the query, in their order.
func (r *request) getRights() error {
	v, err := r.vhost()
	if err != nil {
		return err
	}
	names := r.query["name"]
	if len(names) > maxRightsNames {
		return refusal.Invalid.Errorf("parameter 'name' is given %d times; give it at most %d", len(names), maxRightsNames)
	}
	views := make([]rightsView, len(names))
	for index, name := range names {
		views[index] = describeRights(func(right auth.Right) bool { return r.user.Allows(v.Name(), right, name) })
	}
	return r.reply(views)
}
