package manage

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

type endpoint struct {
	// pattern is a method and a path, in which {name} stands for any one segment.
	pattern  string
	audience audience
	handle   func(*request) error
}

// routes lists everything that is served. The first that matches is taken.
func routes() []endpoint { return slices.Concat(ownRoutes(), membershipRoutes(), termRoutes()) }

// ownRoutes are answered by whichever node of a cluster is asked, so they must not use the Broker.
func ownRoutes() []endpoint {
	return []endpoint{
		{"GET /", anyone, (*request).getPage},
		{"GET /page/{file}", anyone, (*request).getPage},
		{"GET /healthz", anyone, (*request).getHealth},
		{"GET /metrics", monitors, (*request).getMetrics},
		{"GET /api/nodes", monitors, (*request).listNodes},
		{"GET /api/nodes/{name}", monitors, (*request).getNode},
		{"GET /livez", anyone, (*request).checkLive},
		{"GET /readyz", anyone, (*request).checkReady},
		{"GET /api/cluster", managers, (*request).getCluster},
		{"GET /api/health/checks/node-is-quorum-critical", managers, (*request).checkQuorum},
	}
}

// membershipRoutes are answered by the leader, but may end its term, so they must not use the Broker either.
func membershipRoutes() []endpoint {
	return []endpoint{
		{"POST /api/cluster/leader", administrators, (*request).transferLead},
		{"DELETE /api/cluster/nodes/{name}", administrators, (*request).removeNode},
	}
}

// termRoutes are answered by the leader's Broker.
func termRoutes() []endpoint {
	return []endpoint{
		{"GET /api/whoami", managers, (*request).getSelf},
		{"GET /api/rights", managers, (*request).listRights},
		{"GET /api/rights/{vhost}", managers, (*request).getRights},
		{"GET /api/overview", managers, (*request).getOverview},
		{"GET /api/cluster-name", managers, (*request).getClusterName},
		{"PUT /api/cluster-name", administrators, (*request).putClusterName},
		{"GET /api/version", managers, (*request).getVersion},
		{"GET /api/feature-flags", managers, (*request).listFeatureFlags},
		{"PUT /api/feature-flags/{flag}/enable", administrators, (*request).enableFeatureFlag},
		{"POST /api/rebalance/queues", administrators, (*request).rebalanceQueues},
		{"GET /api/backup", administrators, (*request).getBackup},
		{"POST /api/erase/{vhost}", managers, (*request).erase},
		{"POST /api/scrub", administrators, (*request).scrub},

		{"GET /api/health/checks/{check}", managers, (*request).checkHealth},
		{"GET /api/health/checks/port-listener/{port}", managers, (*request).checkPortListener},
		{"GET /api/health/checks/protocol-listener/{protocols}", managers, (*request).checkProtocolListeners},
		{"GET /api/health/checks/certificate-expiration/{within}/{unit}", managers, (*request).checkCertificates},
		{"GET /api/health/checks/metadata-store/initialized", managers, (*request).passCheck},
		{"GET /api/health/checks/metadata-store/initialized/with-data", managers, (*request).passCheck},
		{"GET /api/health/checks/quorum-queues-without-elected-leaders/all-vhosts", managers, (*request).passCheck},
		{"GET /api/health/checks/quorum-queues-without-elected-leaders/all-vhosts/pattern/{name}", managers, (*request).passCheck},
		{"GET /api/health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}", managers, (*request).passCheck},
		{"GET /api/health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}/pattern/{name}", managers, (*request).passCheck},
		{"GET /api/healthchecks/node", managers, (*request).checkAlarms},
		{"GET /api/aliveness-test/{vhost}", managers, (*request).checkAlarms},

		{"GET /api/streams", managers, (*request).listStreams},
		{"GET /api/streams/{vhost}", managers, (*request).listStreams},
		{"GET /api/streams/{vhost}/{name}", readers, (*request).getStream},
		{"PATCH /api/streams/{vhost}/{name}", managers, (*request).patchStream},
		{"GET /api/streams/{vhost}/{name}/messages", readers, (*request).findMessages},
		{"GET /api/streams/{vhost}/{name}/cursors/{cursor}", readers, (*request).getCursor},
		{"PUT /api/streams/{vhost}/{name}/cursors/{cursor}", readers, (*request).putCursor},
		{"DELETE /api/streams/{vhost}/{name}/cursors/{cursor}", readers, (*request).deleteCursor},
		{"POST /api/summaries/{vhost}", readers, (*request).summarize},
		{"GET /api/streams/{vhost}/{name}/groups", managers, (*request).listStreamGroups},
		{"GET /api/streams/{vhost}/{name}/groups/{group}", managers, (*request).getGroup},
		{"PUT /api/streams/{vhost}/{name}/groups/{group}", managers, (*request).moveGroup},
		{"DELETE /api/streams/{vhost}/{name}/groups/{group}", managers, (*request).deleteGroup},
		{"POST /api/streams/{vhost}/{name}/groups/{group}/redrive", managers, (*request).redriveGroup},
		{"GET /api/groups", managers, (*request).listGroups},
		{"GET /api/groups/{vhost}", managers, (*request).listGroups},

		{"GET /api/queues", managers, (*request).listQueues},
		{"GET /api/queues/detailed", managers, (*request).listQueues},
		{"GET /api/queues/{vhost}", managers, (*request).listQueues},
		{"GET /api/queues/{vhost}/{name}", managers, (*request).getQueue},
		{"PUT /api/queues/{vhost}/{name}", managers, (*request).putQueue},
		{"DELETE /api/queues/{vhost}/{name}", managers, (*request).deleteQueue},
		{"DELETE /api/queues/{vhost}/{name}/contents", managers, (*request).purgeQueue},
		{"POST /api/queues/{vhost}/{name}/get", managers, (*request).takeMessages},
		{"GET /api/queues/{vhost}/{queue}/bindings", managers, (*request).listBindings},

		{"GET /api/exchanges", managers, (*request).listExchanges},
		{"GET /api/exchanges/{vhost}", managers, (*request).listExchanges},
		{"GET /api/exchanges/{vhost}/{name}", managers, (*request).getExchange},
		{"PUT /api/exchanges/{vhost}/{name}", managers, (*request).putExchange},
		{"DELETE /api/exchanges/{vhost}/{name}", managers, (*request).deleteExchange},
		{"POST /api/exchanges/{vhost}/{name}/publish", managers, (*request).publish},
		{"GET /api/exchanges/{vhost}/{source}/bindings/source", managers, (*request).listBindings},
		{"GET /api/exchanges/{vhost}/{exchange}/bindings/destination", managers, (*request).listBindings},

		{"GET /api/bindings", managers, (*request).listBindings},
		{"GET /api/bindings/{vhost}", managers, (*request).listBindings},
		{"GET /api/bindings/{vhost}/e/{source}/q/{queue}", managers, (*request).listBindings},
		{"POST /api/bindings/{vhost}/e/{source}/q/{queue}", managers, (*request).bind},
		{"GET /api/bindings/{vhost}/e/{source}/q/{queue}/{key}", managers, (*request).getBinding},
		{"DELETE /api/bindings/{vhost}/e/{source}/q/{queue}/{key}", managers, (*request).unbind},
		{"GET /api/bindings/{vhost}/e/{source}/e/{exchange}", managers, (*request).listBindings},
		{"POST /api/bindings/{vhost}/e/{source}/e/{exchange}", managers, (*request).bind},
		{"GET /api/bindings/{vhost}/e/{source}/e/{exchange}/{key}", managers, (*request).getBinding},
		{"DELETE /api/bindings/{vhost}/e/{source}/e/{exchange}/{key}", managers, (*request).unbind},

		{"GET /api/connections", managers, (*request).listConnections},
		{"GET /api/connections/username/{user}", managers, (*request).listConnections},
		{"DELETE /api/connections/username/{user}", managers, (*request).closeConnections},
		{"GET /api/connections/{connection}", managers, (*request).getConnection},
		{"DELETE /api/connections/{connection}", managers, (*request).closeConnections},
		{"GET /api/connections/{connection}/channels", managers, (*request).listChannels},
		{"GET /api/vhosts/{vhost}/connections", managers, (*request).listConnections},
		{"GET /api/vhosts/{vhost}/channels", managers, (*request).listChannels},
		{"GET /api/channels", managers, (*request).listChannels},
		{"GET /api/channels/{name}", managers, (*request).getChannel},
		{"GET /api/consumers", managers, (*request).listConsumers},
		{"GET /api/consumers/{vhost}", managers, (*request).listConsumers},

		{"GET /api/stream/connections", managers, (*request).listStreamConnections},
		{"GET /api/stream/connections/{vhost}", managers, (*request).listStreamConnections},
		{"GET /api/stream/connections/{vhost}/{connection}", managers, ofStreamConnection((*request).getConnection)},
		{"DELETE /api/stream/connections/{vhost}/{connection}", managers, ofStreamConnection((*request).closeConnections)},
		{"GET /api/stream/connections/{vhost}/{connection}/publishers", managers, (*request).listStreamPublishers},
		{"GET /api/stream/connections/{vhost}/{connection}/consumers", managers, (*request).listStreamConsumers},
		{"GET /api/stream/publishers", managers, (*request).listStreamPublishers},
		{"GET /api/stream/publishers/{vhost}", managers, (*request).listStreamPublishers},
		{"GET /api/stream/publishers/{vhost}/{queue}", managers, (*request).listStreamPublishers},
		{"GET /api/stream/consumers", managers, (*request).listStreamConsumers},
		{"GET /api/stream/consumers/{vhost}", managers, (*request).listStreamConsumers},
		{"PUT /api/stream/super-streams/{vhost}/{name}", managers, (*request).putSuperStream},
		{"GET /api/stream/{vhost}/{name}/tracking", managers, (*request).getTracking},

		{"GET /api/policies", managers, (*request).listPolicies},
		{"GET /api/policies/{vhost}", managers, (*request).listPolicies},
		{"GET /api/policies/{vhost}/{name}", managers, (*request).getPolicy},
		{"PUT /api/policies/{vhost}/{name}", policyMakers, (*request).putPolicy},
		{"DELETE /api/policies/{vhost}/{name}", policyMakers, (*request).deletePolicy},

		{"GET /api/vhosts", managers, (*request).listVHosts},
		{"GET /api/vhosts/{vhost}", administrators, (*request).getVHost},
		{"PUT /api/vhosts/{vhost}", administrators, (*request).putVHost},
		{"DELETE /api/vhosts/{vhost}", administrators, (*request).deleteVHost},
		{"POST /api/vhosts/{vhost}/deletion/protection", administrators, (*request).protectVHost},
		{"DELETE /api/vhosts/{vhost}/deletion/protection", administrators, (*request).unprotectVHost},

		{"GET /api/users", administrators, (*request).listUsers},
		{"GET /api/users/without-permissions", administrators, (*request).listUsersWithoutPermissions},
		{"POST /api/users/bulk-delete", administrators, (*request).deleteUsers},
		{"GET /api/users/{user}", administrators, (*request).getUser},
		{"PUT /api/users/{user}", administrators, (*request).putUser},
		{"DELETE /api/users/{user}", administrators, (*request).deleteUser},

		{"GET /api/permissions", administrators, (*request).listPermissions},
		{"GET /api/users/{user}/permissions", administrators, (*request).listPermissions},
		{"GET /api/vhosts/{vhost}/permissions", administrators, (*request).listPermissions},
		{"GET /api/permissions/{vhost}/{user}", administrators, (*request).getPermission},
		{"PUT /api/permissions/{vhost}/{user}", administrators, (*request).putPermission},
		{"DELETE /api/permissions/{vhost}/{user}", administrators, (*request).deletePermission},
		{"GET /api/topic-permissions", administrators, (*request).listTopicPermissions},
		{"GET /api/users/{user}/topic-permissions", administrators, (*request).listTopicPermissions},
		{"GET /api/vhosts/{vhost}/topic-permissions", administrators, (*request).listTopicPermissions},
		{"GET /api/topic-permissions/{vhost}/{user}", administrators, (*request).getTopicPermissions},
		{"PUT /api/topic-permissions/{vhost}/{user}", administrators, (*request).putTopicPermission},
		{"DELETE /api/topic-permissions/{vhost}/{user}", administrators, (*request).deleteTopicPermissions},
		{"GET /api/topic-permissions/{vhost}/{user}/{exchange}", administrators, (*request).getTopicPermissions},
		{"DELETE /api/topic-permissions/{vhost}/{user}/{exchange}", administrators, (*request).deleteTopicPermissions},

		{"GET /api/definitions", administrators, (*request).exportDefinitions},
		{"POST /api/definitions", administrators, (*request).importDefinitions},
		{"GET /api/definitions/{vhost}", administrators, (*request).exportDefinitions},
		{"POST /api/definitions/{vhost}", administrators, (*request).importDefinitions},

		{"GET /api/global-parameters", managers, (*request).listGlobalParameters},
		{"GET /api/global-parameters/{parameter}", managers, (*request).getGlobalParameter},
		{"PUT /api/global-parameters/{parameter}", administrators, (*request).putGlobalParameter},
		{"DELETE /api/global-parameters/{parameter}", administrators, (*request).deleteGlobalParameter},

		{"GET /api/parameters", managers, (*request).listNothing},
		{"GET /api/parameters/{component}", managers, (*request).listNothing},
		{"GET /api/parameters/{component}/{vhost}", managers, (*request).listNothing},
		{"GET /api/parameters/{component}/{vhost}/{name}", managers, (*request).findNothing},
		{"PUT /api/parameters/{component}/{vhost}/{name}", policyMakers, refuseFeature("parameters, shovels or federation")},
		{"DELETE /api/parameters/{component}/{vhost}/{name}", policyMakers, (*request).findNothing},
		{"GET /api/operator-policies", managers, (*request).listNothing},
		{"GET /api/operator-policies/{vhost}", managers, (*request).listNothing},
		{"GET /api/operator-policies/{vhost}/{name}", managers, (*request).findNothing},
		{"PUT /api/operator-policies/{vhost}/{name}", administrators, refuseFeature("operator policies")},
		{"DELETE /api/operator-policies/{vhost}/{name}", administrators, (*request).findNothing},
		{"GET /api/vhost-limits", managers, (*request).listNothing},
		{"GET /api/vhost-limits/{vhost}", managers, (*request).listNothing},
		{"PUT /api/vhost-limits/{vhost}/{name}", administrators, refuseFeature("limits for a vhost")},
		{"DELETE /api/vhost-limits/{vhost}/{name}", administrators, (*request).findNothing},
		{"GET /api/user-limits", managers, (*request).listNothing},
		{"GET /api/user-limits/{user}", managers, (*request).listNothing},
		{"PUT /api/user-limits/{user}/{name}", administrators, refuseFeature("limits for a user")},
		{"DELETE /api/user-limits/{user}/{name}", administrators, (*request).findNothing},
		{"GET /api/deprecated-features", managers, (*request).listNothing},
		{"GET /api/deprecated-features/used", managers, (*request).listNothing},
		{"GET /api/extensions", managers, (*request).listNothing},
	}
}

// dotsHeader, with the value "padded", says that each name of nothing but dots has
// two more in the path. A browser cannot send "." or ".." there, however it is escaped.
const dotsHeader = "Runnel-Dots"

// findRoute also sets r.path. http.ServeMux will not do here: it cleans paths,
// and "", "." and ".." are all good names in AMQP.
func (r *request) findRoute(wanted string) (endpoint, error) {
	segments := strings.Split(strings.TrimSuffix(r.URL.EscapedPath(), "/"), "/")
	for index, segment := range segments {
		segments[index], _ = url.PathUnescape(segment) // EscapedPath's escapes are valid
		if r.Header.Get(dotsHeader) == "padded" && strings.Trim(segment, ".") == "" && len(segment) > len("..") {
			segments[index] = segment[len(".."):]
		}
	}
	var allowed []string
	for _, candidate := range r.routes {
		method, path, _ := strings.Cut(candidate.pattern, " ")
		values, matched := match(path, segments)
		if matched && (method == wanted || method == http.MethodGet && wanted == http.MethodHead) {
			r.path = values
			return candidate, nil
		} else if matched && !slices.Contains(allowed, method) {
			allowed = append(allowed, method)
		}
	}
	if allowed == nil {
		return endpoint{}, errNotFound
	}
	methods := strings.Join(allowed, ", ")
	return endpoint{}, &problem{status: http.StatusMethodNotAllowed, Code: "method_not_allowed", Reason: "use " + methods, header: [2]string{"Allow", methods}}
}

func match(pattern string, segments []string) (values map[string]string, matched bool) {
	for wanted := range strings.SplitSeq(strings.TrimSuffix(pattern, "/"), "/") {
		name, isWildcard := strings.CutPrefix(wanted, "{")
		if len(segments) == 0 || !isWildcard && segments[0] != wanted {
			return nil, false
		}
		if isWildcard {
			if values == nil {
				values = map[string]string{}
			}
			values[strings.TrimSuffix(name, "}")] = segments[0]
		}
		segments = segments[1:]
	}
	return values, len(segments) == 0
}
