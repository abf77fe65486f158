package upload

import (
	"encoding/binary"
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
// An entry applies only where the bytes agree with it: a JPEG named scan.tif is a JPEG.
var byExtension = map[string]struct {
	contentType string
	seenAs      []string
}{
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

// imageBrands has the brands that mark a file in the MP4 family as a photo, the more telling ones first.
var imageBrands = []struct{ brand, contentType string }{
	{"avif", "image/avif"}, {"avis", "image/avif"},
	{"heic", "image/heic"}, {"heix", "image/heic"}, {"heim", "image/heic"}, {"heis", "image/heic"}, {"hevc", "image/heic"}, {"hevx", "image/heic"},
	{"mif1", "image/heif"}, {"msf1", "image/heif"},
}

// imageTypeOf reads the "ftyp" box that starts such a file: its size, "ftyp", and then brands of four bytes each.
func imageTypeOf(leading []byte) string {
	if len(leading) < 12 || string(leading[4:8]) != "ftyp" {
		return ""
	}
	end := min(int64(binary.BigEndian.Uint32(leading)), int64(len(leading)))
	for _, image := range imageBrands {
		for brand := range slices.Chunk(leading[8:max(end, 12)], 4) {
			if string(brand) == image.brand {
				return image.contentType
			}
		}
	}
	return ""
}

// detectType goes by the bytes. The name only settles what they leave open.
func (c *Content) detectType(name string) string {
	if image := imageTypeOf(c.leading); image != "" {
		return image
	}
	detected := http.DetectContentType(c.leading)
	mediaType, _, _ := strings.Cut(detected, ";")
	if known := byExtension[strings.ToLower(path.Ext(name))]; slices.Contains(known.seenAs, mediaType) {
		return known.contentType
	}
	return detected
}
