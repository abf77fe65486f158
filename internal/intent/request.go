package intent

import (
	"cmp"

	"github.com/fileverity/fileverity-go/internal/idemkey"
)

// Request describes a POST to the journal, by hashes alone.
type Request struct {
	route  string
	upload string
	// hashWith gives the request's hash, which for a submission depends on the id of its file.
	hashWith func(fileID string) string
}

// Post describes a single POST.
func Post(route, hash string) Request {
	return Request{route: route, hashWith: func(string) string { return hash }}
}

// Submission describes an upload and the create that follows it. hashCreate gives the create's hash for a file id.
func Submission(route, uploadHash string, hashCreate func(fileID string) string) Request {
	// Format 1 hashes this text in place of the id while a record has none.
	const noFileYet = "to be uploaded"
	hashWith := func(fileID string) string { return hashCreate(cmp.Or(fileID, noFileYet)) }
	return Request{route: route, upload: uploadHash, hashWith: hashWith}
}

// identity is the same for requests that the user would call the same, whatever id their upload got.
func (req Request) identity() string { return idemkey.Hash(req.upload, req.hashWith("")) }

// isFor reports whether r is the record of that request. A single POST matches a submission whose create it repeats,
// so that a job can be finished without its file.
func (r record) isFor(req Request) bool {
	if r.isUnbound() {
		return r.Route == req.route // the service knows the right one, and refuses the others
	}
	sameFile := req.upload == "" || req.upload == r.Upload
	return sameFile && r.Request == req.hashWith(cmp.Or(r.FileID, r.RefusedFileID))
}

// boundTo makes r the record of req, whose file has no id yet.
func (r record) boundTo(req Request) record {
	r = r.withNoRequest()
	r.Route, r.Upload, r.Request = req.route, req.upload, req.hashWith("")
	return r
}

func (r record) withNoRequest() record {
	r.Request, r.Upload, r.FileID, r.RefusedFileID, r.Mismatched = "", "", "", "", nil
	return r
}

// withFile records the id of a submission's file. An id that is already there stays,
// since a create that names it may have been billed.
func (r record) withFile(req Request, fileID string) record {
	if r.FileID == "" && fileID != "" {
		r.FileID, r.RefusedFileID = fileID, ""
		r.Request = req.hashWith(fileID)
	}
	return r
}
