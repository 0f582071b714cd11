package manage

import (
	"maps"
	"slices"

	"github.com/runnel/runnel/amqp/internal/auth"
	"github.com/runnel/runnel/amqp/internal/refusal"
)

type permissionView struct {
	User      string  `json:"user"`
	VHost     string  `json:"vhost"`
	Configure *string `json:"configure"`
	Write     *string `json:"write"`
	Read      *string `json:"read"`
}

func describePermissions(users ...*auth.User) []permissionView {
	views := []permissionView{}
	for _, user := range users {
		for _, vhost := range slices.Sorted(maps.Keys(user.Permissions)) {
			p := user.Permissions[vhost]
			views = append(views, permissionView{user.Name, vhost, new(p.Pattern(auth.Configure)), new(p.Pattern(auth.Write)), new(p.Pattern(auth.Read))})
		}
	}
	return views
}

func (p permissionView) parse() (*auth.Permission, error) {
	if p.Configure == nil || p.Write == nil || p.Read == nil {
		return nil, refusal.Invalid.Errorf(`give all three patterns, as in {"configure": "", "write": "^orders$", "read": ".*"}`)
	}
	return auth.NewPermission(*p.Configure, *p.Write, *p.Read)
}

// usersInPath returns the user that the path names, or else all. It refuses a vhost there that does not exist.
func (r *request) usersInPath() ([]*auth.User, error) {
	users := r.Broker.Users()
	if name, named := r.path["user"]; named {
		user, err := r.Broker.User(name)
		if err != nil {
			return nil, err
		}
		users = []*auth.User{user}
	}
	_, err := r.vhosts()
	return users, err
}

// permissions returns those of the user and in the vhost that the path names.
func (r *request) permissions() ([]permissionView, error) {
	users, err := r.usersInPath()
	vhost, named := r.path["vhost"]
	return slices.DeleteFunc(describePermissions(users...), func(p permissionView) bool { return named && p.VHost != vhost }), err
}

func (r *request) listPermissions() error {
	views, err := r.permissions()
	if err != nil {
		return err
	}
	return list(r, views, func(p permissionView) string { return p.User })
}

func (r *request) getPermission() error {
	views, err := r.permissions()
	if err != nil {
		return err
	}
	if len(views) == 0 {
		return errNotFound
	}
	return r.show(views[0])
}

func (r *request) putPermission() error {
	var body permissionView
	if err := r.decode(&body); err != nil {
		return err
	}
	permission, err := body.parse()
	if err != nil {
		return err
	}
	return asBadRequest(r.changed(r.Broker.SetPermission(r.path["user"], r.path["vhost"], permission)))
}

func (r *request) deletePermission() error {
	_, err := r.Broker.SetPermission(r.path["user"], r.path["vhost"], nil)
	return r.done(err)
}
