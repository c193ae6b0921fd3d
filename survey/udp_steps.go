package survey

import (
	"cmp"
	"context"
	"sync"

	"github.com/speedtest/speedtest"
	"github.com/speedtest/speedtest/frame"
	"github.com/speedtest/speedtest/internal/udp"
)

// MaxDatagram has the largest datagram that arrives whole in each direction.
type MaxDatagram struct {
	// Upload and Download count the whole UDP payload. Each is 0 if it was not found.
	Upload   int `json:"upload,omitzero"`
	Download int `json:"download,omitzero"`
	// UploadSearch and DownloadSearch say more of each.
	UploadSearch   *DatagramResult `json:"upload_search,omitempty"`
	DownloadSearch *DatagramResult `json:"download_search,omitempty"`
}

// Search returns what was found in one direction, or nil. The MaxDatagram may be nil too.
func (m *MaxDatagram) Search(direction speedtest.Direction) *DatagramResult {
	switch {
	case m == nil:
		return nil
	case direction == speedtest.Upload:
		return m.UploadSearch
	}
	return m.DownloadSearch
}

// UDPCapacity has the capacity of each direction in which it was found.
type UDPCapacity struct {
	Upload   *CapacityResult `json:"upload,omitempty"`
	Download *CapacityResult `json:"download,omitempty"`
}

// Search returns what was found in one direction, or nil. The UDPCapacity may be nil too.
func (c *UDPCapacity) Search(direction speedtest.Direction) *CapacityResult {
	switch {
	case c == nil:
		return nil
	case direction == speedtest.Upload:
		return c.Upload
	}
	return c.Download
}

// measureDatagrams searches both directions at once, since neither search loads the path.
func (s *surveyor) measureDatagrams(ctx context.Context) error {
	if s.noDatagrams != nil {
		return s.noDatagrams
	}
	share, err := s.share(StepMaxDatagram)
	if err != nil {
		return err
	}
	search := func(direction speedtest.Direction) (*DatagramResult, error) {
		config := DatagramConfig{Direction: direction, MaxBytes: share, Key: s.config.Key, ConnectTimeout: s.config.ConnectTimeout}
		return largestDatagram(ctx, config, s.path.Datagrams, s.server)
	}
	var (
		searching sync.WaitGroup
		up        *DatagramResult
		upErr     error
		found     MaxDatagram
	)
	searching.Go(func() { up, upErr = search(speedtest.Upload) })
	down, downErr := search(speedtest.Download)
	searching.Wait()
	s.budget.spend(up.Bytes + down.Bytes)
	if upErr == nil {
		found.Upload, found.UploadSearch, s.res.MaxDatagram = up.Size, up, &found
	}
	if downErr == nil {
		found.Download, found.DownloadSearch, s.res.MaxDatagram = down.Size, down, &found
	}
	return cmp.Or(downErr, upErr)
}

func (s *surveyor) measureCapacity(ctx context.Context, step StepName, direction speedtest.Direction) error {
	s.stopProbes() // they would take a part of the capacity
	if s.noDatagrams != nil {
		return s.noDatagrams
	}
	share, err := s.share(step)
	if err != nil {
		return err
	}
	config := CapacityConfig{Direction: direction, MaxBytes: share, Key: s.config.Key, ConnectTimeout: s.config.ConnectTimeout}
	if largest := s.res.MaxDatagram.Search(direction); largest != nil && largest.Size < udp.SafePayload {
		config.PayloadSize = largest.Size - frame.HeaderSize
	}
	found, err := capacity(ctx, config, s.path.Datagrams, s.server)
	if s.budget.spend(found.Bytes); err != nil {
		return err
	}
	if s.res.UDPCapacity = cmp.Or(s.res.UDPCapacity, new(UDPCapacity)); direction == speedtest.Upload {
		s.res.UDPCapacity.Upload = found
	} else {
		s.res.UDPCapacity.Download = found
	}
	return nil
}
