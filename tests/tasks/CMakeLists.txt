kiln_test(tasks SOURCES coco_test.cpp keypoints_test.cpp LINK kiln_tasks)
