<?php
// For shapes.php.
Shop\burn();
