package prepare

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/uuid"

	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/statefile"
)

// format is the version of a layout's file.
const format = 1

// stored is what a layout's file holds.
type stored struct {
	layout.Layout
	Stage  layout.Stage   `json:"stage"`
	Intent *layout.Intent `json:"intent,omitempty"`
}

// store is the directory of the layouts' files.
type store string

func (dir store) path(id uuid.UUID) string { return filepath.Join(string(dir), id.String()+".json") }

// load passes over a damaged file, since the layout's PVs have a copy of it.
func (dir store) load(log *slog.Logger) (all []stored, _ error) {
	paths, err := statefile.List(string(dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, path := range paths {
		switch s, err := read(path); {
		case err != nil && !errors.Is(err, statefile.ErrDamaged):
			return nil, err
		case err != nil || dir.path(s.ID) != path:
			log.Warn("ignoring a damaged layout file", "file", path, "error", err)
		default:
			all = append(all, s)
		}
	}
	return all, nil
}

func read(path string) (stored, error) {
	file, err := statefile.Read[stored](path, format)
	if err != nil {
		return stored{}, err
	}
	if err := file.Data.validate(); err != nil {
		return stored{}, fmt.Errorf("%w: %w", statefile.ErrDamaged, err)
	}
	return *file.Data, nil
}

func (s stored) validate() error {
	if !slices.Contains([]layout.Stage{layout.Planned, layout.Building, layout.Built}, s.Stage) {
		return fmt.Errorf("%q is not a stage", s.Stage)
	}
	return s.Validate()
}

// put writes nothing if the file is as it should be.
func (dir store) put(s stored) error {
	text := statefile.Encode(format, s)
	if found, err := os.ReadFile(dir.path(s.ID)); err == nil && bytes.Equal(found, text) {
		return nil
	}
	return statefile.Create(dir.path(s.ID), text)
}

// restore writes a layout's file again if it was removed or replaced. A file that has
// not changed since the last call is not read.
func (dir store) restore(s *layoutState) {
	found, err := os.Stat(dir.path(s.ID))
	if err == nil && s.file != nil && unchanged(found, s.file) {
		return
	}
	s.file = nil
	// The ledger reports a state directory that cannot be written, and the next scan tries again.
	if dir.put(s.stored) == nil && err == nil {
		s.file = found
	}
}

func unchanged(now, before fs.FileInfo) bool {
	return os.SameFile(now, before) && now.ModTime().Equal(before.ModTime()) && now.Size() == before.Size()
}

func (dir store) remove(id uuid.UUID) error { return statefile.Remove(dir.path(id)) }
