package agent

import (
	"context"
	"fmt"
	"slices"

	"github.com/diskwarden/diskwarden/provisioner/internal/config"
)

// pool fits the configuration to the Node's labels. It gives the same Config
// until the outcome changes, since a new one has every volume looked at again.
type pool struct {
	loaded, fitted *config.Config
	matching       []string
}

func (p *pool) fit(loaded *config.Config, labels map[string]string) *config.Config {
	if matching := loaded.Matching(labels); loaded != p.loaded || !slices.Equal(matching, p.matching) {
		*p = pool{loaded, loaded.OnNode(labels), matching}
	}
	return p.fitted
}

// fitOnce is for a command. It asks the API server only if some class has a nodeSelector.
func fitOnce(ctx context.Context, loaded *config.Config, locate func(*Options) error) (*config.Config, error) {
	if !slices.ContainsFunc(loaded.SortedClasses(), func(c *config.Class) bool { return !c.Applies() }) {
		return loaded, nil
	}
	a := &agent{observer: newObserver()}
	err := locate(&a.Options)
	if err == nil {
		a.cluster, err = a.connect()
	}
	if err == nil {
		defer a.cluster.close()
		err = a.readNode(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("a class has a nodeSelector, so the Node's labels are needed: %w", err)
	}
	return loaded.OnNode(a.node.Load().Labels), nil
}
