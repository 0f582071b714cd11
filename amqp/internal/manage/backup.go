package manage

import "net/http"

func (r *request) getBackup() error {
	store := r.Broker.Store()
	r.response.Header().Set("Content-Type", "application/x-tar")
	r.response.Header().Set("Content-Disposition", store.Now().UTC().Format(`attachment; filename="runnel-20060102T150405Z.tar"`))
	if r.Method == http.MethodHead {
		return nil
	}
	r.Logger.Info("sending a backup", "user", r.user.Name, "remote", r.RemoteAddr)
	return store.Backup(r.out)
}
