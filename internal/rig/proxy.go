//go:build unix

package rig

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// Both have Debian's defaults, but for TLS with both protocols on offer and no limit on a body's size.
const (
	nginxConfig = `daemon off; worker_processes auto; pid DIR/pid; error_log DIR/log;
events { worker_connections 768; }
http {
  access_log off;
  client_body_temp_path DIR/body; proxy_temp_path DIR/proxy; fastcgi_temp_path DIR/fastcgi; uwsgi_temp_path DIR/uwsgi; scgi_temp_path DIR/scgi;
  server {
    listen LISTEN ssl http2;
    ssl_protocols TLSv1.2 TLSv1.3; ssl_certificate DIR/tls.pem; ssl_certificate_key DIR/tls.pem;
    client_max_body_size 0;
    location / { proxy_pass http://UPSTREAM; EXTRA }
  }
}
`
	haproxyConfig = `defaults
  mode http
  timeout connect 5s
  timeout client 50s
  timeout server 50s
listen api
  bind LISTEN ssl crt DIR/tls.pem alpn h2,http/1.1
  server upstream UPSTREAM
`
)

// Proxy is a reverse proxy that takes HTTPS, with a self-signed certificate of its own. PgBouncer has only the Address.
type Proxy struct {
	Address string
	// CertificateFile has the certificate as PEM, for a client in another process.
	CertificateFile string
	// Trust is a client's TLS configuration that accepts the certificate.
	Trust *tls.Config

	cmd *exec.Cmd
	dir string
}

// StartNginx listens on the IP address host, and passes requests on to the plain HTTP server at the address upstream.
// directives go in its one location.
func StartNginx(host, upstream, directives string) (*Proxy, error) {
	return startProxy("nginx", "-c", strings.Replace(nginxConfig, "EXTRA", directives, 1), host, upstream)
}

// StartHAProxy listens on the IP address host, and passes requests on to the plain HTTP server at the address upstream.
func StartHAProxy(host, upstream string) (*Proxy, error) {
	return startProxy("haproxy", "-f", haproxyConfig, host, upstream)
}

func startProxy(name, configFlag, config, host, upstream string) (*Proxy, error) {
	program, findErr := find(name, "/usr/sbin")
	address, addressErr := FreeAddress()
	if err := errors.Join(findErr, addressErr); err != nil {
		return nil, err
	}
	address.IP = net.ParseIP(host)
	certificate, key, err := selfSigned(address.IP)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", name)
	if err != nil {
		return nil, err
	}
	configFile := filepath.Join(dir, "config")
	p := &Proxy{
		Address:         address.String(),
		CertificateFile: filepath.Join(dir, "tls.pem"),
		Trust:           &tls.Config{RootCAs: x509.NewCertPool()},
		cmd:             exec.Command(program, configFlag, configFile),
		dir:             dir,
	}
	p.Trust.RootCAs.AppendCertsFromPEM(certificate)
	p.cmd.Stderr = os.Stderr
	config = strings.NewReplacer("DIR", dir, "LISTEN", p.Address, "UPSTREAM", upstream).Replace(config)
	if err := errors.Join(
		os.Chmod(dir, 0o755), // nginx's workers run as another user
		os.WriteFile(configFile, []byte(config), 0o600),
		os.WriteFile(p.CertificateFile, append(certificate, key...), 0o600),
		p.cmd.Start(),
	); err != nil {
		return nil, err
	}
	return p.onceListening()
}

// onceListening waits for the proxy to take connections, and stops it if it does not.
func (p *Proxy) onceListening() (*Proxy, error) {
	for range 500 {
		if conn, err := net.Dial("tcp", p.Address); err == nil {
			return p, conn.Close()
		}
		time.Sleep(20 * time.Millisecond)
	}
	p.Stop()
	return nil, fmt.Errorf("%s did not start", p.cmd.Path)
}

// Stop ends the proxy.
func (p *Proxy) Stop() {
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	_ = p.cmd.Wait()
	_ = os.RemoveAll(p.dir)
}

// selfSigned returns a certificate for ip and its key, both as PEM.
func selfSigned(ip net.IP) (certificate, key []byte, _ error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: ip.String()},
		IPAddresses: []net.IP{ip},
		NotAfter:    time.Now().Add(24 * time.Hour),
	}
	certificate, certificateErr := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	key, keyErr := x509.MarshalPKCS8PrivateKey(private)
	certificate = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	key = pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
	return certificate, key, errors.Join(certificateErr, keyErr)
}
