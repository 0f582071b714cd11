package manage_test

import (
	"io"
	"maps"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	client "github.com/rabbitmq/amqp091-go"

	"github.com/runnel/runnel/amqp/internal/amqptest"
	"github.com/runnel/runnel/amqp/internal/manage"
)

// rule is what a route needs. It is written apart from the routes, as a check on them.
type rule struct {
	// tag is the least that will do, or empty for a public route.
	tag string
	// rights are needed in the vhost, by an administrator too. With "vhost", any permission there will do.
	rights string
	// tokens need no tag, and may call from an allowed page.
	tokens bool
	body   string
	// status is the failure that even a caller who has all of that gets, if there is one.
	status int
}

const (
	management, policymaker, monitoring, administrator = "management", "policymaker", "monitoring", "administrator"

	takeBody   = `{"count": 1, "ackmode": "ack_requeue_true"}`
	policyBody = `{"pattern": "^none$", "definition": {"max-age": "1h"}}`
	grantBody  = `{"configure": "", "write": "", "read": ""}`
)

var rules = map[string]rule{
	"GET /": {}, "GET /page/{file}": {}, "GET /healthz": {}, "GET /livez": {}, "GET /readyz": {},

	"GET /api/cluster":                               {tag: management},
	"POST /api/cluster/leader":                       {tag: administrator, body: `{"node": "it"}`, status: 404},
	"DELETE /api/cluster/nodes/{name}":               {tag: administrator, status: 409},
	"GET /api/health/checks/node-is-quorum-critical": {tag: management},

	"GET /metrics":                         {tag: monitoring},
	"GET /api/whoami":                      {tag: management},
	"GET /api/rights":                      {tag: management},
	"GET /api/rights/{vhost}":              {tag: management},
	"GET /api/overview":                    {tag: management},
	"GET /api/feature-flags":               {tag: management},
	"GET /api/cluster-name":                {tag: management},
	"GET /api/nodes":                       {tag: monitoring},
	"GET /api/nodes/{name}":                {tag: monitoring},
	"GET /api/health/checks/{check}":       {tag: management},
	"GET /api/aliveness-test/{vhost}":      {tag: management},
	"PUT /api/cluster-name":                {tag: administrator, body: `{"name": "it"}`},
	"GET /api/version":                     {tag: management},
	"PUT /api/feature-flags/{flag}/enable": {tag: administrator},
	"POST /api/rebalance/queues":           {tag: administrator},
	"GET /api/backup":                      {tag: administrator},
	"POST /api/scrub":                      {tag: administrator},
	"POST /api/erase/{vhost}":              {tag: management, rights: "configure read", body: `{"stream": "log", "offsets": [0]}`},

	"GET /api/health/checks/port-listener/{port}":                                               {tag: management, status: 503},
	"GET /api/health/checks/protocol-listener/{protocols}":                                      {tag: management},
	"GET /api/health/checks/certificate-expiration/{within}/{unit}":                             {tag: management},
	"GET /api/health/checks/metadata-store/initialized":                                         {tag: management},
	"GET /api/health/checks/metadata-store/initialized/with-data":                               {tag: management},
	"GET /api/health/checks/quorum-queues-without-elected-leaders/all-vhosts":                   {tag: management},
	"GET /api/health/checks/quorum-queues-without-elected-leaders/all-vhosts/pattern/{name}":    {tag: management},
	"GET /api/health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}":                {tag: management},
	"GET /api/health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}/pattern/{name}": {tag: management},
	"GET /api/healthchecks/node":                                                                {tag: management},

	"GET /api/streams":                                        {tag: management},
	"GET /api/streams/{vhost}":                                {tag: management},
	"GET /api/streams/{vhost}/{name}":                         {tag: management, rights: "read", tokens: true},
	"PATCH /api/streams/{vhost}/{name}":                       {tag: management, rights: "configure", body: `{"max-length": 9}`},
	"GET /api/streams/{vhost}/{name}/messages":                {tag: management, rights: "read", tokens: true},
	"GET /api/streams/{vhost}/{name}/groups":                  {tag: management, rights: "read"},
	"GET /api/streams/{vhost}/{name}/groups/{group}":          {tag: management, rights: "read"},
	"PUT /api/streams/{vhost}/{name}/groups/{group}":          {tag: management, rights: "read", body: `{"offset": 0}`},
	"DELETE /api/streams/{vhost}/{name}/groups/{group}":       {tag: management, rights: "read"},
	"GET /api/streams/{vhost}/{name}/cursors/{cursor}":        {tag: management, rights: "read", tokens: true},
	"PUT /api/streams/{vhost}/{name}/cursors/{cursor}":        {tag: management, rights: "read", tokens: true, body: `{"offset": -1}`},
	"DELETE /api/streams/{vhost}/{name}/cursors/{cursor}":     {tag: management, rights: "read", tokens: true},
	"POST /api/summaries/{vhost}":                             {tag: management, rights: "vhost", tokens: true, body: `{"streams": ["log"]}`},
	"POST /api/streams/{vhost}/{name}/groups/{group}/redrive": {tag: management, rights: "read"},
	"GET /api/groups":                                         {tag: management},
	"GET /api/groups/{vhost}":                                 {tag: management},

	"GET /api/queues":                            {tag: management},
	"GET /api/queues/detailed":                   {tag: management},
	"GET /api/queues/{vhost}":                    {tag: management},
	"GET /api/queues/{vhost}/{name}":             {tag: management},
	"PUT /api/queues/{vhost}/{name}":             {tag: management, rights: "configure"},
	"DELETE /api/queues/{vhost}/{name}":          {tag: management, rights: "configure"},
	"DELETE /api/queues/{vhost}/{name}/contents": {tag: management, rights: "read"},
	"POST /api/queues/{vhost}/{name}/get":        {tag: management, rights: "read", body: takeBody},
	"GET /api/queues/{vhost}/{queue}/bindings":   {tag: management},

	"GET /api/exchanges":                                         {tag: management},
	"GET /api/exchanges/{vhost}":                                 {tag: management},
	"GET /api/exchanges/{vhost}/{name}":                          {tag: management},
	"PUT /api/exchanges/{vhost}/{name}":                          {tag: management, rights: "configure"},
	"DELETE /api/exchanges/{vhost}/{name}":                       {tag: management, rights: "configure"},
	"POST /api/exchanges/{vhost}/{name}/publish":                 {tag: management, rights: "write", body: `{"payload": ""}`},
	"GET /api/exchanges/{vhost}/{source}/bindings/source":        {tag: management},
	"GET /api/exchanges/{vhost}/{exchange}/bindings/destination": {tag: management},

	"GET /api/bindings":                                          {tag: management},
	"GET /api/bindings/{vhost}":                                  {tag: management},
	"GET /api/bindings/{vhost}/e/{source}/q/{queue}":             {tag: management},
	"POST /api/bindings/{vhost}/e/{source}/q/{queue}":            {tag: management, rights: "read write"},
	"GET /api/bindings/{vhost}/e/{source}/q/{queue}/{key}":       {tag: management},
	"DELETE /api/bindings/{vhost}/e/{source}/q/{queue}/{key}":    {tag: management, rights: "read write"},
	"GET /api/bindings/{vhost}/e/{source}/e/{exchange}":          {tag: management},
	"POST /api/bindings/{vhost}/e/{source}/e/{exchange}":         {tag: management, rights: "read write"},
	"GET /api/bindings/{vhost}/e/{source}/e/{exchange}/{key}":    {tag: management},
	"DELETE /api/bindings/{vhost}/e/{source}/e/{exchange}/{key}": {tag: management, rights: "read write"},

	// TestConnectionsAreTheirOwnersOrMonitors covers whose connections these reach.
	"GET /api/connections":                       {tag: management},
	"GET /api/connections/username/{user}":       {tag: management},
	"DELETE /api/connections/username/{user}":    {tag: administrator},
	"GET /api/connections/{connection}":          {tag: management},
	"DELETE /api/connections/{connection}":       {tag: management},
	"GET /api/connections/{connection}/channels": {tag: management},
	"GET /api/vhosts/{vhost}/connections":        {tag: management},
	"GET /api/vhosts/{vhost}/channels":           {tag: management},
	"GET /api/channels":                          {tag: management},
	"GET /api/channels/{name}":                   {tag: management},
	"GET /api/consumers":                         {tag: management},
	"GET /api/consumers/{vhost}":                 {tag: management},

	"GET /api/policies":                   {tag: management},
	"GET /api/policies/{vhost}":           {tag: management},
	"GET /api/policies/{vhost}/{name}":    {tag: management},
	"PUT /api/policies/{vhost}/{name}":    {tag: policymaker, body: policyBody},
	"DELETE /api/policies/{vhost}/{name}": {tag: policymaker},

	"GET /api/vhosts":                                         {tag: management},
	"GET /api/vhosts/{vhost}":                                 {tag: administrator},
	"PUT /api/vhosts/{vhost}":                                 {tag: administrator},
	"DELETE /api/vhosts/{vhost}":                              {tag: administrator},
	"GET /api/users":                                          {tag: administrator},
	"GET /api/users/without-permissions":                      {tag: administrator},
	"GET /api/users/{user}":                                   {tag: administrator},
	"PUT /api/users/{user}":                                   {tag: administrator},
	"DELETE /api/users/{user}":                                {tag: administrator},
	"GET /api/permissions":                                    {tag: administrator},
	"GET /api/users/{user}/permissions":                       {tag: administrator},
	"GET /api/vhosts/{vhost}/permissions":                     {tag: administrator},
	"GET /api/permissions/{vhost}/{user}":                     {tag: administrator},
	"PUT /api/permissions/{vhost}/{user}":                     {tag: administrator, body: grantBody},
	"DELETE /api/permissions/{vhost}/{user}":                  {tag: administrator},
	"GET /api/topic-permissions":                              {tag: administrator},
	"GET /api/users/{user}/topic-permissions":                 {tag: administrator},
	"GET /api/vhosts/{vhost}/topic-permissions":               {tag: administrator},
	"GET /api/topic-permissions/{vhost}/{user}":               {tag: administrator},
	"PUT /api/topic-permissions/{vhost}/{user}":               {tag: administrator, body: `{"exchange": "it", "write": "", "read": ""}`},
	"DELETE /api/topic-permissions/{vhost}/{user}":            {tag: administrator},
	"GET /api/topic-permissions/{vhost}/{user}/{exchange}":    {tag: administrator},
	"DELETE /api/topic-permissions/{vhost}/{user}/{exchange}": {tag: administrator},
	"GET /api/definitions":                                    {tag: administrator},
	"POST /api/definitions":                                   {tag: administrator, body: `{"queues": []}`},
	"GET /api/definitions/{vhost}":                            {tag: administrator},
	"POST /api/definitions/{vhost}":                           {tag: administrator, body: `{"queues": []}`},

	"POST /api/vhosts/{vhost}/deletion/protection":   {tag: administrator},
	"DELETE /api/vhosts/{vhost}/deletion/protection": {tag: administrator},
	"POST /api/users/bulk-delete":                    {tag: administrator, body: `{"users": ["nobody"]}`},
	"GET /api/global-parameters":                     {tag: management},
	"GET /api/global-parameters/{parameter}":         {tag: management},
	"PUT /api/global-parameters/{parameter}":         {tag: administrator, body: `{"value": "it"}`},
	"DELETE /api/global-parameters/{parameter}":      {tag: administrator},

	"GET /api/stream/connections":                                 {tag: management},
	"GET /api/stream/connections/{vhost}":                         {tag: management},
	"GET /api/stream/connections/{vhost}/{connection}":            {tag: management},
	"DELETE /api/stream/connections/{vhost}/{connection}":         {tag: management},
	"GET /api/stream/connections/{vhost}/{connection}/publishers": {tag: management},
	"GET /api/stream/connections/{vhost}/{connection}/consumers":  {tag: management},
	"GET /api/stream/publishers":                                  {tag: management},
	"GET /api/stream/publishers/{vhost}":                          {tag: management},
	"GET /api/stream/publishers/{vhost}/{queue}":                  {tag: management},
	"GET /api/stream/consumers":                                   {tag: management},
	"GET /api/stream/consumers/{vhost}":                           {tag: management},
	"PUT /api/stream/super-streams/{vhost}/{name}":                {tag: management, rights: "configure write read", body: `{"partitions": 1}`, status: 400},
	"GET /api/stream/{vhost}/{name}/tracking":                     {tag: management, rights: "read"},

	"GET /api/parameters":                               {tag: management},
	"GET /api/parameters/{component}":                   {tag: management},
	"GET /api/parameters/{component}/{vhost}":           {tag: management},
	"GET /api/parameters/{component}/{vhost}/{name}":    {tag: management, status: 404},
	"PUT /api/parameters/{component}/{vhost}/{name}":    {tag: policymaker, status: 400},
	"DELETE /api/parameters/{component}/{vhost}/{name}": {tag: policymaker, status: 404},
	"GET /api/operator-policies":                        {tag: management},
	"GET /api/operator-policies/{vhost}":                {tag: management},
	"GET /api/operator-policies/{vhost}/{name}":         {tag: management, status: 404},
	"PUT /api/operator-policies/{vhost}/{name}":         {tag: administrator, status: 400},
	"DELETE /api/operator-policies/{vhost}/{name}":      {tag: administrator, status: 404},
	"GET /api/vhost-limits":                             {tag: management},
	"GET /api/vhost-limits/{vhost}":                     {tag: management},
	"PUT /api/vhost-limits/{vhost}/{name}":              {tag: administrator, status: 400},
	"DELETE /api/vhost-limits/{vhost}/{name}":           {tag: administrator, status: 404},
	"GET /api/user-limits":                              {tag: management},
	"GET /api/user-limits/{user}":                       {tag: management},
	"PUT /api/user-limits/{user}/{name}":                {tag: administrator, status: 400},
	"DELETE /api/user-limits/{user}/{name}":             {tag: administrator, status: 404},
	"GET /api/deprecated-features":                      {tag: management},
	"GET /api/deprecated-features/used":                 {tag: management},
	"GET /api/extensions":                               {tag: management},
}

func TestEveryRouteHasARule(t *testing.T) {
	equal(t, slices.Sorted(slices.Values(manage.Routes())), slices.Sorted(maps.Keys(rules)))
}

// accessScene has one of everything that a route can name. Importing it again undoes a deletion.
const accessScene = `{
	"vhosts": [{"name": "v"}], "users": [{"name": "bystander"}], "global_parameters": [{"name": "cluster_name", "value": "it"}],
	"permissions": [
		{"vhost": "v", "user": "bystander", "configure": "", "write": "", "read": ""},
		{"vhost": "v", "user": "guest", "configure": ".*", "write": ".*", "read": ".*"},
		{"vhost": "v", "user": "untagged", "configure": ".*", "write": ".*", "read": ".*"},
		{"vhost": "v", "user": "management", "configure": ".*", "write": ".*", "read": ".*"},
		{"vhost": "v", "user": "policymaker", "configure": ".*", "write": ".*", "read": ".*"},
		{"vhost": "v", "user": "monitoring", "configure": ".*", "write": ".*", "read": ".*"},
		{"vhost": "v", "user": "administrator", "configure": ".*", "write": ".*", "read": ".*"},
		{"vhost": "v", "user": "configure", "configure": "^other$", "write": ".*", "read": ".*"},
		{"vhost": "v", "user": "write", "configure": ".*", "write": "^other$", "read": ".*"},
		{"vhost": "v", "user": "read", "configure": ".*", "write": ".*", "read": "^other$"}],
	"topic_permissions": [{"vhost": "v", "user": "bystander", "exchange": "it", "write": "", "read": ""}],
	"policies": [{"vhost": "v", "name": "it", "pattern": "^none$", "definition": {"max-age": "1h"}}],
	"exchanges": [{"vhost": "v", "name": "it", "durable": false}],
	"queues": [{"vhost": "v", "name": "it", "durable": false}, {"vhost": "v", "name": "log", "durable": true, "type": "stream"}],
	"bindings": [
		{"vhost": "v", "source": "it", "destination": "it", "destination_type": "queue"},
		{"vhost": "v", "source": "it", "destination": "it", "destination_type": "exchange"}]
}`

func TestEveryRouteRefusesWhoeverLacksSomething(t *testing.T) {
	issuer := amqptest.NewIssuer(t)
	f := start(t, trusting(issuer))
	everything := []string{"configure:v/*", "write:v/*", "read:v/*"}
	untaggedToken, administratorsToken := issuer.Sign("ada", everything...), issuer.Sign("root", append(everything, "tag:administrator")...)
	tagged := map[string]fixture{"untagged": f.addUser("untagged", "impersonator,other")}
	for _, tag := range []string{management, policymaker, monitoring, administrator} {
		tagged[tag] = f.addUser(tag, tag)
	}
	lacking := map[string]fixture{}
	for _, right := range []string{"configure", "write", "read"} {
		lacking[right] = f.addUser(right, administrator)
	}
	outsider, outsideAdministrator := f.addUser("outsider", "monitoring,policymaker", ".*", ".*", ".*"), f.addUser("chief", administrator)
	names := strings.NewReplacer(
		"streams/{vhost}/{name}", "streams/v/log", "{name}/tracking", "log/tracking", "{vhost}", "v", "{user}", "bystander", "{key}", "~", "{file}", "app.js", "{check}", "alarms",
		"{flag}", "stream_queue", "{port}", "1", "{protocols}", "amqp", "{within}", "1", "{unit}", "days", "{parameter}", "cluster_name", "{component}", "it",
		"{name}", "it", "{queue}", "it", "{source}", "it", "{exchange}", "it", "{group}", "it", "{cursor}", "it", "{connection}", "it")
	setScene := func() {
		f.want(200, "POST /api/definitions", accessScene)
		f.send(f.request("PUT /api/streams/v/log/groups/it", `{"offset": 0}`))
		f.send(f.request("PUT /api/streams/v/log/cursors/it", `{"offset": -1}`))
	}
	setScene()

	for _, pattern := range manage.Routes() {
		needs, line := rules[pattern], names.Replace(pattern)
		try := func(caller fixture, allowed bool) {
			got := caller.send(caller.request(line, needs.body))
			// The scene has no connection, and cannot choose the node's name.
			absent := strings.Contains(pattern, "{connection}") || strings.Contains(line, "channels/it") || strings.Contains(line, "nodes/it")
			if succeeded := got.status < 300 || got.status == needs.status || absent && got.status == 404; allowed != succeeded || !allowed && got.status != 401 {
				t.Errorf("%s as %q: got %d %.200s, want allowed to be %t", line, caller.user, got.status, got.body, allowed)
			}
			if strings.HasPrefix(line, "DELETE") {
				setScene()
			}
		}
		try(f.as("", ""), needs.tag == "")
		for tag, caller := range tagged {
			try(caller, needs.tag == "" || tag == needs.tag || tag == administrator || needs.tag == management && tag != "untagged")
		}
		for right, caller := range lacking {
			try(caller, !strings.Contains(needs.rights, right))
		}
		try(outsider, needs.tag != administrator && !strings.Contains(pattern, "{vhost}"))
		try(outsideAdministrator, needs.rights == "")
		try(f.as("token", untaggedToken), needs.tag == "" || needs.tokens)
		try(f.as("token", administratorsToken), true)
		try(f.as("token", issuer.Sign("ada", "read:v/other")), needs.tag == "" || needs.tokens && needs.rights == "vhost")
		if got := f.fromPage(chatOrigin, administratorsToken, line, needs.body); (got.status != 403) != (needs.tag == "" || needs.tokens) {
			t.Errorf("%s from an allowed page: got %d %.200s", line, got.status, got.body)
		}
		if strings.HasPrefix(line, "DELETE") && needs.tokens {
			setScene()
		}
	}
}

func TestUnknownPathsNeedALoginToo(t *testing.T) {
	f := start(t)
	for _, line := range []string{"GET /api/nothing", "GET /api", "POST /healthz", "GET /page/../api/users"} {
		contains(t, f.as("", "").want(401, line).header.Get("WWW-Authenticate"), "Basic")
	}
	f.refused(404, "Not Found", "GET /api/nothing")
	f.refused(404, "Not Found", "GET /page/..%2Fpage.go")
	equal(t, f.want(405, "POST /api/queues/%2F/it").header.Get("Allow"), "GET, PUT, DELETE")
}

func TestListsShowOnlyTheUsersVHosts(t *testing.T) {
	f := start(t)
	f.want(201, "PUT /api/vhosts/private")
	f.want(201, "PUT /api/queues/private/log", streamBody)
	f.want(201, "PUT /api/streams/private/log/groups/workers", `{"offset": 0}`)
	f.want(201, "PUT /api/policies/private/hour", policyBody)
	manager, monitor := f.addUser("manager", management, "", "", ""), f.addUser("monitor", monitoring)
	for _, list := range []string{"queues", "streams", "groups", "exchanges", "bindings", "policies", "vhosts"} {
		for caller, sees := range map[fixture]bool{f: true, manager: false, monitor: list == "vhosts"} {
			if got := caller.want(200, "GET /api/"+list).body; strings.Contains(got, "private") != sees {
				t.Errorf("%s as %s: got %s", list, caller.user, got)
			}
		}
	}
	manager.shows("/api/overview", `{"object_totals": {"queues": 0}}`)
	monitor.shows("/api/overview", `{"object_totals": {"queues": 1}}`)
}

func TestConnectionsAreTheirOwnersOrMonitors(t *testing.T) {
	f := start(t)
	f.want(201, "PUT /api/queues/%2F/work")
	owner, other := f.addUser("owner", management, ".*", ".*", ".*"), f.addUser("other", management, ".*", ".*", ".*")
	monitor := f.addUser("monitor", monitoring, "", "", "")
	channel := owner.channel()
	_, err := channel.Consume("work", "worker", false, false, false, false, nil)
	check(t, err)
	name := url.PathEscape(decode[[]struct{ Name string }](t, f.want(200, "GET /api/connections").body)[0].Name)

	for _, caller := range []fixture{owner, monitor} {
		caller.shows("/api/connections/"+name, `{"user": "owner", "vhost": "/", "channels": 1, "peer_host": "127.0.0.1", "user_provided_name": "<b>owner"}`)
		caller.shows("/api/channels/"+name+"%20(1)", `{"number": 1, "confirm": true, "prefetch_count": 10, "consumer_count": 1}`)
		caller.shows("/api/consumers", `[{"consumer_tag": "worker", "queue": {"name": "work"}, "channel_details": {"number": 1, "user": "owner"}}]`)
	}
	for _, list := range []string{"connections", "channels", "consumers", "connections/username/owner", "vhosts/%2F/connections"} {
		other.shows("/api/"+list, `[]`)
	}
	other.want(404, "GET /api/connections/"+name)
	other.want(404, "DELETE /api/connections/"+name)
	monitor.want(401, "DELETE /api/connections/"+name)

	closed := channel.NotifyClose(make(chan *client.Error, 1))
	request := owner.request("DELETE /api/connections/"+name, "")
	request.Header.Set("X-Reason", "moving house")
	equal(t, owner.send(request).status, 204)
	contains(t, receive(t, closed).Error(), "320", "moving house")
}

func TestDeletingAUserOrAVHostClosesItsConnections(t *testing.T) {
	f := start(t)
	leaver, stayer := f.addUser("leaver", management, ".*", ".*", ".*"), f.channel()
	closed := leaver.channel().NotifyClose(make(chan *client.Error, 1))
	f.want(204, "DELETE /api/users/leaver")
	contains(t, receive(t, closed).Error(), "320", "user 'leaver' is deleted")
	check(t, stayer.Qos(1, 0, false))

	closed = stayer.NotifyClose(make(chan *client.Error, 1))
	f.want(204, "DELETE /api/vhosts/%2F")
	contains(t, receive(t, closed).Error(), "320", "vhost '/' is deleted")
}

func TestGuestWorksOnlyFromThisMachine(t *testing.T) {
	t.Parallel() // a refusal is slow
	f := start(t)
	other := f.addUser("other", management)
	for _, c := range []struct {
		caller       fixture
		remote, host string
		status       int
	}{
		{f, "127.0.0.1:1", "localhost:15672", 200},
		{f, "[::1]:1", "[::1]:15672", 200},
		{f, "192.0.2.1:1", "localhost", 401},
		{f, "127.0.0.1:1", "rebound.example:15672", 401},
		{other, "192.0.2.1:1", "runnel.example", 200},
	} {
		request, recorder := c.caller.request("GET /api/whoami", ""), httptest.NewRecorder()
		request.RemoteAddr, request.Host = c.remote, c.host
		f.web.Config.Handler.ServeHTTP(recorder, request)
		if recorder.Code != c.status {
			t.Errorf("%s from %s at %s: got %d %s", c.caller.user, c.remote, c.host, recorder.Code, recorder.Body)
		}
	}
}

func TestAnotherSiteCannotAct(t *testing.T) {
	f := start(t)
	for _, header := range [][2]string{{"Origin", "http://other.example"}, {"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}} {
		for _, line := range []string{"POST /api/definitions", "GET /api/backup"} {
			request := f.request(line, `{"vhosts": [{"name": "planted"}]}`)
			request.Header.Set(header[0], header[1])
			equal(t, f.send(request).status, 403)
		}
	}
	f.want(404, "GET /api/vhosts/planted")
	contains(t, f.want(200, "GET /").header.Get("Content-Security-Policy"), "default-src 'none'", "frame-ancestors 'none'")
}

func TestUsersAndPermissions(t *testing.T) {
	t.Parallel() // a refusal is slow
	f := start(t)
	long := strings.Repeat("é", 50) // more than bcrypt takes
	f.want(201, "PUT /api/users/ada", `{"password": "`+long+`", "tags": "management, other"}`)
	f.want(204, "PUT /api/users/ada", `{"tags": ["monitoring"]}`)
	f.shows("/api/users/without-permissions", `[{"name": "ada", "hashing_algorithm": "bcrypt", "tags": ["monitoring"]}]`)
	f.want(201, "PUT /api/permissions/%2F/ada", `{"configure": "^(?!audit\\.).*", "write": "", "read": ""}`)
	f.restart()

	ada := f.as("ada", long)
	ada.want(201, "PUT /api/queues/%2F/work")
	ada.refused(401, "configure access to queue 'audit.log'", "PUT /api/queues/%2F/audit.log")
	f.want(204, "PUT /api/users/ada", `{"password": "new"}`)
	ada.refused(401, "wrong user name or password", "GET /api/whoami")
	f.as("ada", "new").shows("/api/whoami", `{"name": "ada", "tags": ["monitoring"]}`)

	f.shows("/api/vhosts/%2F/permissions", `[{"user": "ada", "write": ""}, {"user": "guest"}]`)
	f.refused(400, "invalid read pattern", "PUT /api/permissions/%2F/ada", `{"configure": "", "write": "", "read": "("}`)
	f.refused(400, "all three", "PUT /api/permissions/%2F/ada", `{"read": ".*"}`)
	f.refused(400, "user 'nobody'", "PUT /api/permissions/%2F/nobody", grantBody)
	f.refused(400, "not one that", "PUT /api/users/ada", `{"password_hash": "c2hvcnQ="}`)
	f.want(204, "DELETE /api/permissions/%2F/ada")
	f.want(404, "GET /api/permissions/%2F/ada")
}

// lateBody does something when the server first reads it.
type lateBody struct {
	io.Reader
	first func()
}

func (b lateBody) Read(into []byte) (int, error) {
	b.first()
	return b.Reader.Read(into)
}

func TestARequestHasTheRightsThatHoldWhenItsBodyArrives(t *testing.T) {
	f := start(t)
	f.want(201, "PUT /api/queues/%2F/log", streamBody)
	const everything = `{"configure": ".*", "write": ".*", "read": ".*"}`
	for _, c := range []struct {
		tag, line, body, change, changeBody string
		status                              int
	}{
		{administrator, "PUT /api/vhosts/v", "{}", "DELETE /api/users/ada", "", 401},
		{administrator, "PUT /api/vhosts/v", "{}", "PUT /api/users/ada", `{"tags": "management"}`, 401},
		{administrator, "PUT /api/vhosts/v", "{}", "PUT /api/users/ada", `{"password": "new"}`, 401},
		{policymaker, "PUT /api/policies/%2F/it", policyBody, "DELETE /api/permissions/%2F/ada", "", 401},
		{management, "PUT /api/queues/%2F/it", "{}", "PUT /api/permissions/%2F/ada", grantBody, 401},
		{management, "PUT /api/streams/%2F/log/groups/it", `{"offset": 0}`, "PUT /api/permissions/%2F/ada", grantBody, 401},
		{management, "POST /api/exchanges/%2F/amq.direct/publish", `{"payload": ""}`, "DELETE /api/permissions/%2F/ada", "", 401},
		// Nothing above was made, and a change that takes nothing away refuses nothing.
		{administrator, "PUT /api/vhosts/v", "{}", "PUT /api/users/ada", `{"password": "secret", "tags": "monitoring,administrator"}`, 201},
		{policymaker, "PUT /api/policies/%2F/it", policyBody, "PUT /api/permissions/%2F/ada", everything, 201},
		{management, "PUT /api/queues/%2F/it", `{"durable": true}`, "PUT /api/permissions/%2F/ada", everything, 201},
	} {
		f.send(f.request("PUT /api/users/ada", `{"password": "secret", "tags": "`+c.tag+`"}`))
		f.send(f.request("PUT /api/permissions/%2F/ada", everything))
		request, recorder := f.as("ada", "secret").request(c.line, c.body), httptest.NewRecorder()
		request.Body = io.NopCloser(lateBody{request.Body, sync.OnceFunc(func() { f.want(204, c.change, c.changeBody) })})
		f.web.Config.Handler.ServeHTTP(recorder, request)
		if recorder.Code != c.status {
			t.Errorf("%+v: got %d %s", c, recorder.Code, recorder.Body)
		}
	}
	f.shows("/api/queues/%2F/it", `{"durable": true}`)
}
