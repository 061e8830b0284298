"""Saabas's attribution: each split on a row's path is credited with the change in the mean."""

from hornbeam.explain.blocks import Job, leaf_place, read_block, rows_of, write_block
from hornbeam.model.forest import LEAF
from hornbeam.predict.nodes import goes_right
from hornbeam.runtime.jit import task
from hornbeam.runtime.spans import clear


@task
def approximate_block(job: Job, item: int, thread: int) -> None:
    plan, values, sums = job.plan, job.values[thread], job.sums[thread]
    first, count = rows_of(job, item)
    read_block(job, first, count, values)
    for output in range(len(job.first_tree)):
        place = leaf_place(plan, output)
        for tree in range(job.first_tree[output], job.stop_tree[output]):
            root = plan.tree_start[job.trees[tree]]
            for row in range(count):
                node = root
                while plan.feature[node] != LEAF:
                    column = plan.column[plan.feature[node]]
                    child = root + plan.left[node] + goes_right(plan, node, values[column, row])
                    sums[column, row] += plan.mean[child, place] - plan.mean[node, place]
                    node = child
        write_block(job, first, count, output, sums)
        clear(sums)
