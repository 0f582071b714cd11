package manage

import (
	"cmp"
	"embed"
	"path"
)

//go:embed page
var pageFiles embed.FS

// pageTypes does not ask the system, where Windows may call a script text/plain.
var pageTypes = map[string]string{
	".html": "text/html; charset=utf-8", ".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".svg": "image/svg+xml",
}

func (r *request) getPage() error {
	name := cmp.Or(r.path["file"], "index.html")
	content, err := pageFiles.ReadFile("page/" + name)
	if err != nil {
		return errNotFound
	}
	r.response.Header().Set("Content-Type", pageTypes[path.Ext(name)])
	_, err = r.out.Write(content)
	return err
}
