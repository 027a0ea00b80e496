package ledger

import (
	"errors"
	"io/fs"
	"log/slog"
)

// Copy reads a state directory, which need not exist and may be in an agent's
// use. It takes no lock, and whatever is written to the copy stays in memory.
func Copy(dir string, log *slog.Logger) (*Ledger, error) {
	l := empty(dir, func(string, []byte) error { return nil }, log)
	l.copied = true
	for _, load := range []func() error{l.loadVolumes, l.loadDisks} {
		if err := load(); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return l, nil
}
