kiln_test(tasks SOURCES batches_test.cpp coco_test.cpp keypoints_test.cpp LINK kiln_tasks)
