package upload

import (
	"net/http"
	"path"
	"slices"
	"strings"
)

const sniffLength = 512

// What http.DetectContentType says of the formats that it does not know.
var (
	seenAsBinary = []string{"application/octet-stream"}
	seenAsZip    = []string{"application/octet-stream", "application/zip"}
	seenAsMP4    = []string{"application/octet-stream", "video/mp4"}
	seenAsText   = []string{"text/plain", "text/xml"}
)

// byExtension is fixed because mime.TypeByExtension differs from host to host.
// An entry applies only where the bytes agree with it: a JPEG named photo.heic is a JPEG.
var byExtension = map[string]struct {
	contentType string
	seenAs      []string
}{
	".heic": {"image/heic", seenAsMP4},
	".heif": {"image/heif", seenAsMP4},
	".avif": {"image/avif", seenAsMP4},
	".tif":  {"image/tiff", seenAsBinary},
	".tiff": {"image/tiff", seenAsBinary},
	".svg":  {"image/svg+xml", seenAsText},
	".doc":  {"application/msword", seenAsBinary},
	".xls":  {"application/vnd.ms-excel", seenAsBinary},
	".ppt":  {"application/vnd.ms-powerpoint", seenAsBinary},
	".docx": {"application/vnd.openxmlformats-officedocument.wordprocessingml.document", seenAsZip},
	".xlsx": {"application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", seenAsZip},
	".pptx": {"application/vnd.openxmlformats-officedocument.presentationml.presentation", seenAsZip},
	".odt":  {"application/vnd.oasis.opendocument.text", seenAsZip},
	".rtf":  {"application/rtf", seenAsText},
	".m4a":  {"audio/mp4", seenAsMP4},
	".mp3":  {"audio/mpeg", seenAsBinary},
	".flac": {"audio/flac", seenAsBinary},
	".mov":  {"video/quicktime", seenAsMP4},
	".mp4":  {"video/mp4", seenAsBinary},
}

func (c *Content) detectType(name string) string {
	detected := http.DetectContentType(c.leading)
	mediaType, _, _ := strings.Cut(detected, ";")
	if known := byExtension[strings.ToLower(path.Ext(name))]; slices.Contains(known.seenAs, mediaType) {
		return known.contentType
	}
	return detected
}
