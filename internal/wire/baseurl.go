package wire

import (
	"errors"
	"net/netip"
	"net/url"
	"strings"
)

// DefaultBaseURL is that of the service.
const DefaultBaseURL = "https://api.fileverity.com/v1"

// ParseBaseURL checks that key may be sent to raw. No error quotes raw: it may hold a password,
// or be the API key in the wrong place.
func ParseBaseURL(raw string, key APIKey) (*url.URL, error) {
	const subject = "the base URL (WithBaseURL or FILEVERITY_BASE_URL) "
	u, err := url.Parse(strings.TrimRight(strings.TrimSpace(raw), "/"))
	switch {
	case err != nil || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http":
		return nil, errors.New(subject + "is not an absolute URL: give one like " + DefaultBaseURL)
	case u.User != nil || strings.ContainsAny(raw, "?#"):
		return nil, errors.New(subject + "has a user, a query or a fragment: remove it")
	}
	u.Host = strings.ToLower(u.Host)
	address, _ := netip.ParseAddr(u.Hostname())
	isLoopback := u.Hostname() == "localhost" || address.IsLoopback()
	if u.Scheme == "http" && !isLoopback && key.secret() != testServerKey {
		return nil, errors.New(subject + "would send the API key unencrypted: use https (http is for loopback, or for the key of fileveritytest)")
	}
	return u, nil
}
