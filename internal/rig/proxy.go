//go:build unix

package rig

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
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

// Certificate is that of every proxy. It is net/http/httptest's, which is valid for 127.0.0.1.
var Certificate = sync.OnceValue(func() tls.Certificate {
	srv := httptest.NewTLSServer(nil)
	defer srv.Close()
	return srv.TLS.Certificates[0]
})

// Trust returns a client's TLS configuration that trusts [Certificate].
func Trust() *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(Certificate().Leaf)
	return &tls.Config{RootCAs: roots}
}

// Proxy is a reverse proxy that takes HTTPS.
type Proxy struct {
	Address string

	cmd *exec.Cmd
	dir string
}

// StartNginx passes requests on to the plain HTTP server at the address upstream. directives go in its one location.
func StartNginx(upstream, directives string) (*Proxy, error) {
	return startProxy("nginx", "-c", strings.Replace(nginxConfig, "EXTRA", directives, 1), upstream)
}

// StartHAProxy passes requests on to the plain HTTP server at the address upstream.
func StartHAProxy(upstream string) (*Proxy, error) {
	return startProxy("haproxy", "-f", haproxyConfig, upstream)
}

func startProxy(name, configFlag, config, upstream string) (*Proxy, error) {
	program, findErr := find(name, "/usr/sbin")
	address, addressErr := FreeAddress()
	key, keyErr := x509.MarshalPKCS8PrivateKey(Certificate().PrivateKey)
	if err := errors.Join(findErr, addressErr, keyErr); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", name)
	if err != nil {
		return nil, err
	}
	p := &Proxy{Address: address.String(), dir: dir, cmd: exec.Command(program, configFlag, filepath.Join(dir, "config"))}
	p.cmd.Stderr = os.Stderr
	config = strings.NewReplacer("DIR", dir, "LISTEN", p.Address, "UPSTREAM", upstream).Replace(config)
	bundle := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: Certificate().Certificate[0]}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	if err := errors.Join(
		os.Chmod(dir, 0o755), // nginx's workers run as another user
		os.WriteFile(filepath.Join(dir, "config"), []byte(config), 0o600), os.WriteFile(filepath.Join(dir, "tls.pem"), bundle, 0o600),
		p.cmd.Start(),
	); err != nil {
		return nil, err
	}
	for range 500 {
		if conn, err := net.Dial("tcp", p.Address); err == nil {
			return p, conn.Close()
		}
		time.Sleep(20 * time.Millisecond)
	}
	p.Stop()
	return nil, fmt.Errorf("%s did not start", name)
}

// Stop ends the proxy.
func (p *Proxy) Stop() {
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	_ = p.cmd.Wait()
	_ = os.RemoveAll(p.dir)
}
