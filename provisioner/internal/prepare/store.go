package prepare

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/uuid"

	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/ledger"
)

// format is the version of a layout's file.
const format = 1

// stored is what a layout's file holds.
type stored struct {
	layout.Layout
	Stage layout.Stage `json:"stage"`
}

type envelope struct {
	Format int    `json:"format"`
	Data   stored `json:"data"`
}

// store is the directory of the layouts' files.
type store string

func (dir store) path(id uuid.UUID) string { return filepath.Join(string(dir), id.String()+".json") }

// load passes over a damaged file, since the layout's PVs have a copy of it.
func (dir store) load(log *slog.Logger) (all []stored, _ error) {
	entries, err := os.ReadDir(string(dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		path := filepath.Join(string(dir), entry.Name())
		if filepath.Ext(path) != ".json" {
			continue
		}
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		switch s, err := decode(text); {
		case errors.Is(err, ledger.ErrNewerFormat):
			return nil, fmt.Errorf("cannot use %s: %w; run that release again", path, err)
		case err != nil || dir.path(s.ID) != path:
			log.Warn("ignoring a damaged layout file", "file", path, "error", err)
		default:
			all = append(all, s)
		}
	}
	return all, nil
}

func decode(text []byte) (stored, error) {
	var file envelope
	err := json.Unmarshal(text, &file)
	switch {
	case file.Format > format:
		return stored{}, ledger.ErrNewerFormat
	case err != nil:
		return stored{}, err
	case !slices.Contains([]layout.Stage{layout.Planned, layout.Building, layout.Built}, file.Data.Stage):
		return stored{}, fmt.Errorf("%q is not a stage", file.Data.Stage)
	default:
		return file.Data, file.Data.Validate()
	}
}

// put writes nothing if the file is as it should be.
func (dir store) put(s stored) error {
	text, _ := json.MarshalIndent(envelope{format, s}, "", " ") // every layout can be encoded
	if found, err := os.ReadFile(dir.path(s.ID)); err == nil && bytes.Equal(found, text) {
		return nil
	}
	return writeDurably(dir.path(s.ID), text)
}

// restore writes a layout's file again if it was removed or replaced. A file that has
// not changed since the last call is not read.
func (dir store) restore(s *site) {
	found, err := os.Stat(dir.path(s.ID))
	if err == nil && s.file != nil && os.SameFile(found, s.file) && found.ModTime().Equal(s.file.ModTime()) && found.Size() == s.file.Size() {
		return
	}
	// The ledger reports a state directory that cannot be written, and the next scan tries again.
	if s.file = nil; dir.put(s.stored) == nil && err == nil {
		s.file = found
	}
}

func (dir store) remove(id uuid.UUID) error { return removeDurably(dir.path(id)) }

// writeDurably also makes the file's directory.
func writeDurably(path string, text []byte) error {
	dir := filepath.Dir(path)
	if err := errors.Join(os.MkdirAll(dir, 0o700), ledger.SyncDir(filepath.Dir(dir))); err != nil {
		return err
	}
	return ledger.WriteDurably(path, text)
}

func removeDurably(path string) error {
	if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return ledger.SyncDir(filepath.Dir(path))
}
