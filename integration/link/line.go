package link

import (
	"bytes"
	"io"
	"math/rand/v2"
	"time"
)

type packet struct {
	data    []byte
	arrives time.Time
}

// carry is one direction of the line. It returns once from is closed.
func carry(from io.Reader, to io.Writer, shape Shape, seed uint64) {
	underWay := make(chan packet, 1<<15) // more than a line of 100 Mbit/s holds, even of small packets
	defer close(underWay)
	go deliver(underWay, to)

	random := rand.New(rand.NewPCG(seed, 0))
	buffer := make([]byte, packetSize)
	var busyUntil time.Time // when the last packet in the queue will have left
	for {
		size, err := from.Read(buffer)
		if err != nil {
			return
		}
		now := time.Now()
		wait := max(busyUntil.Sub(now), 0)
		if wait > shape.Queue || random.Float64() < shape.Loss {
			continue
		}
		sending := time.Duration(8*size) * time.Second / time.Duration(shape.BitsPerSecond)
		busyUntil = now.Add(wait + sending)
		underWay <- packet{data: bytes.Clone(buffer[:size]), arrives: busyUntil.Add(shape.RoundTrip / 2)}
	}
}

func deliver(underWay <-chan packet, to io.Writer) {
	for p := range underWay {
		time.Sleep(time.Until(p.arrives))
		_, _ = to.Write(p.data) // it fails only once the link has stopped
	}
}
