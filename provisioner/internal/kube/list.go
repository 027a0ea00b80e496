// Package kube owns the ways in which the agent, the controller, the plugin and
// uninstall all use Kubernetes: to list, patch, wait, read a pause and be scraped.
// It decides nothing about any volume.
package kube

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"
)

// Unpaged, as the Limit of a list, asks for all of it in one request. A Limit of
// zero stands for client-go's size of a page.
const Unpaged = -1

// Lister is the List method of a client.
type Lister[List runtime.Object] func(context.Context, metav1.ListOptions) (List, error)

// Each visits the items of a list, and reads at most one page ahead.
func Each[Item, List runtime.Object](ctx context.Context, list Lister[List], only metav1.ListOptions, visit func(Item)) error {
	pages := pager.New(func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) { return list(ctx, o) })
	pages.PageBufferSize = 0
	if only.Limit == Unpaged {
		pages.PageSize, only.Limit = 0, 0
	}
	return pages.EachListItem(ctx, only, func(object runtime.Object) error {
		item, ok := object.(Item)
		if !ok {
			return fmt.Errorf("the API server listed a %T", object)
		}
		visit(item)
		return nil
	})
}

// All gathers the items of a list.
func All[Item, List runtime.Object](ctx context.Context, list Lister[List], only metav1.ListOptions) (items []Item, err error) {
	err = Each(ctx, list, only, func(item Item) { items = append(items, item) })
	return items, err
}
